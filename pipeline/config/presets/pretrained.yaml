# showtell run --config pretrained --data PATH
#
# Tunes SmolVLM-256M, the quicker size, whatever the amount of data and memory.
# docs/pretrained.md has its cost.
model:
  name: smolvlm-256m
