# showtell run --config flickr8k-best --data PATH/TO/FLICKR8K
#
# The best recipe found for Flickr8k, chosen on its eval split: an ensemble of three attention
# decoders and a Transformer. docs/scores.md has its scores and its time.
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
