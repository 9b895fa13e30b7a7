# showtell run --config pretrained --data PATH
#
# This preset fine-tunes SmolVLM-256M, the faster size, with any amount of data and memory.
# docs/performance.md has its cost.
model:
  name: smolvlm-256m
