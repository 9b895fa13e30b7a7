# showtell run --config paper --data PATH/TO/COCO
#
# This preset follows im2txt, the code released with Show and Tell. It needs a GPU. It has NOT been
# run at full size, so there is no measured time or score; a test runs each phase for a few steps.
#
# It differs from im2txt in these ways:
# - Inception V3 has timm's ImageNet weights, not TF-Slim's.
# - The first phase reads features encoded once, from the centre 299 of 346 pixels, so it has no
#   augmentation and no encoder dropout. Fine-tuning has both.
# - Validation photos are never trained on, and the best weights are kept, not the last.
# - An epoch of the schedule is one pass over your captions, not a fixed 586,363.
# - The loss is divided by the mean number of tokens in a batch, not by each batch's own.
# - Weight decay is applied separately from the clipped gradient, not as part of it.
# - Captions are split by this project's tokenizer, which drops punctuation, not by NLTK.
# - Search never emits the unknown word. Dropout rates are rounded to 1/256.
vocabulary:
  min_count: 4
encoder:
  name: inception_v3
decoder:
  name: show_and_tell
  embedding_size: 512
  hidden_size: 512
  dropout: 0.3
  feature_dropout: 0
  standardize: false
  tie_embeddings: false
  init: uniform
train:
  epochs: 100000  # max_steps ends the phase
  max_steps: 1000000
  batch_size: 32
  optimizer: sgd
  learning_rate: 2.0
  schedule: staircase
  halve_every: 8
  clip_norm: 5
  weight_decay: 0
  average_decay: 0
  label_smoothing: 0
  validation_metric: loss
  checkpoint_seconds: 600
  phases:
    - kind: fine_tune
      epochs: 100000
      max_steps: 2000000
      batch_size: 32
      captions_per_photo: 1
      optimizer: sgd
      learning_rate: 0.0005
      encoder_learning_rate: 0.0005
      schedule: constant
      clip_norm: 5
      weight_decay: 0
      average_decay: 0
      label_smoothing: 0
      encoder_weight_decay: 0.00004
      encoder_dropout: 0.2
      train_batch_norm: true
      crop: true
      colour: true
      flip: true
      validate_every: 5
search:
  beam_size: 3
  max_length: 20
  length_penalty: 0
  word_bonus: 0
gate:
  min_bleu4: 20
