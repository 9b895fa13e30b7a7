# A config for nightly retraining. docs/retraining.md explains each choice.
data:
  path: drops/{YYYY}-{MM}-{DD}
  window: 365
  marker: _READY
validation:
  max_photo_drop: 0.2
train:
  warm_start: true
retention:
  automatic: true
