# showtell run --config pretrained --data PATH
#
# Tunes SmolVLM-256M, whatever the amount of data. docs/pretrained.md has its cost.
model:
  name: smolvlm-256m
