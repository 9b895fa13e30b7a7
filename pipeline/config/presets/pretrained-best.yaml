# showtell run --config pretrained-best --data PATH
#
# This preset fine-tunes SmolVLM-500M on any machine. docs/performance.md has its cost.
model:
  name: smolvlm-500m
