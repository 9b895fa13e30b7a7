# showtell run --config coco --data PATH/TO/COCO
#
# This preset uses the flickr8k preset's methods, with less regularization and larger batches for
# twenty times the data. It is meant for a GPU. It has NOT been run at full size, so there is no
# measured time or score; a test runs each phase for a few steps.
vocabulary:
  min_count: 5
encoder:
  name: siglip
  grid_size: 7
decoder:
  name: attention
  attention_size: 512
  dropout: 0.2
  feature_dropout: 0.1
train:
  epochs: 12
  batch_size: 128
  learning_rate: 0.001
  weight_decay: 0.05
  validation_photos: 2500
  checkpoint_seconds: 300
  phases:
    - kind: self_critical
      epochs: 10
      batch_size: 64
      learning_rate: 0.00005
      patience: 3
gate:
  min_bleu4: 25
