# showtell run
#
# This preset is used when no data is given, and trains on synthetic scenes. It takes a minute or
# two on two cores. Expect BLEU-4 100, which says nothing about real photos.
vocabulary:
  min_count: 1
encoder:
  name: tiny
decoder:
  embedding_size: 64
  hidden_size: 128
  attention_size: 64
  dropout: 0.1
  feature_dropout: 0
  tie_embeddings: false
train:
  epochs: 10
  learning_rate: 0.01
  weight_decay: 0
  average_decay: 0
  label_smoothing: 0
  validate_every: 2
  warm_start_epochs: 3
search:
  word_bonus: 0.0
gate:
  min_bleu4: 60
