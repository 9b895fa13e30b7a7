# showtell run --config flickr8k-best --data PATH/TO/FLICKR8K
#
# This preset trains an ensemble of three attention decoders and a Transformer. It is the best
# recipe found on Flickr8k's eval split. docs/scores.md has its scores.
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
ensemble:
  members:
    - {}
    - {}
    - decoder: {name: transformer, dropout: 0.2}
      train:
        seed: 0
        learning_rate: 0.0007
        warmup: 0.05
        phases:
          - {kind: self_critical, epochs: 4, learning_rate: 0.0001}
search:
  beam_size: 5
  word_bonus: 0.35
gate:
  min_bleu4: 22
