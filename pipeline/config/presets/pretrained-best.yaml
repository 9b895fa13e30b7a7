# showtell run --config pretrained-best --data PATH
#
# Tunes SmolVLM-500M, whatever the machine. docs/pretrained.md has its cost.
model:
  name: smolvlm-500m
