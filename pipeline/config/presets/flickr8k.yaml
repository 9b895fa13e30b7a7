# showtell run --config flickr8k --data PATH/TO/FLICKR8K
#
# This preset trains one attention decoder, with settings chosen on Flickr8k's eval split. It takes
# about 42 minutes on two cores with bfloat16, and up to twice that without. Expect BLEU-4 33 and
# CIDEr 87 on the test split.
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
