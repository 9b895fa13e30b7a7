# showtell run --config student --data PATH --set data.pseudo_labels=TEACHERS_CAPTIONS
#
# This preset trains a small, fast model on a larger model's captions, keeping their case and
# punctuation. docs/student.md explains how to use it.
vocabulary:
  min_count: 3
  keep_case: true
encoder:
  name: siglip2
decoder:
  name: attention
  embedding_size: 256
  hidden_size: 256
train:
  epochs: 10
  learning_rate: 0.003
  validate_every: 10  # a small eval split would choose an early checkpoint by chance
  phases:
    - kind: self_critical
      epochs: 3
      learning_rate: 0.0003
      validate_every: 3
search:
  word_bonus: 0.6
