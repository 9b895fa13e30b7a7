# showtell run --config flickr8k-best --data PATH/TO/FLICKR8K
#
# The best recipe found for Flickr8k, chosen on its eval split. docs/results.md has its scores.
vocabulary:
  min_count: 5
encoder:
  name: siglip2
  grid_size: 7
decoder:
  name: attention
train:
  epochs: 8
  phases:
    - kind: self_critical
      epochs: 10
      learning_rate: 0.0002
      validate_every: 2
gate:
  min_bleu4: 22
