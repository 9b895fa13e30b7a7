# showtell run --config flickr8k --data PATH/TO/FLICKR8K
#
# This preset trains one attention decoder, with settings chosen on Flickr8k's eval split.
# docs/scores.md has its scores, and `showtell check` estimates its time.
vocabulary:
  min_count: 5
encoder:
  name: siglip
  grid_size: 7
decoder:
  name: attention
train:
  epochs: 8
  phases:
    - kind: self_critical
      epochs: 4
      learning_rate: 0.0002
gate:
  min_bleu4: 22
