#!/usr/bin/env bash
# Builds a virtual environment from the lock file of the stack that this machine can run.
#   scripts/make_env.sh [FOLDER]      (default .venv; STACK=older or current overrides the choice)
# Beside an NVIDIA driver it adds CUDA's libraries, which take 3 GB. GPU=1 or GPU=0 overrides that.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=${1:-.venv}

choose_stack() {
  if [ "$(uname -sm)" = "Darwin arm64" ]; then echo current; return; fi
  # The wheels of TFX 1.17 and later need glibc 2.39.
  local glibc
  glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null | cut -d' ' -f2)
  if [ "$(printf '2.39\n%s\n' "$glibc" | sort -V | head -n1)" = 2.39 ]; then
    echo current
  else
    echo older
  fi
}

find_uv() {
  if command -v uv; then return; fi
  local tools="$venv.tools"
  if [ ! -x "$tools/bin/uv" ]; then
    python3 -m venv "$tools" >&2 || {
      echo "Install uv, or Python's venv module (Debian: apt install python3-venv)." >&2
      return 1
    }
    "$tools/bin/pip" install --quiet --disable-pip-version-check uv >&2
  fi
  echo "$tools/bin/uv"
}

# Looks on PATH and under pyenv before it downloads anything.
find_python() {
  local version python root
  root=$(pyenv root 2>/dev/null || echo "$HOME/.pyenv")
  for version in "$@"; do
    for python in "python$version" "$root/versions/$version".*/bin/python; do
      if "$python" -c 'import sys; print(sys.executable)' 2>/dev/null; then return; fi
    done
  done
  if "$uv" python install "$1" >&2; then
    "$uv" python find --no-project --system "$1"
  elif command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$PWD/$venv.python" -c conda-forge "python=$1" >&2
    echo "$PWD/$venv.python/bin/python"
  else
    echo "showtell needs Python $1 on this machine. Install it and run this again." >&2
    return 1
  fi
}

stack=${STACK:-$(choose_stack)}
uv=$(find_uv)
if [ "$stack" = current ]; then python=$(find_python 3.12 3.11); else python=$(find_python 3.10); fi

echo "Installing the $stack stack into $venv with $python" >&2
[ -x "$venv/bin/python" ] || "$uv" venv --quiet --no-project --python "$python" "$venv"
"$uv" pip install --quiet --python "$venv" --compile-bytecode -r "requirements/$stack.txt"
if [ "${GPU:-$(nvidia-smi --list-gpus >/dev/null 2>&1 && echo 1)}" = 1 ]; then
  echo "Installing CUDA's libraries" >&2
  "$uv" pip install --quiet --python "$venv" --requirements setup.py --extra gpu \
    --constraints "requirements/$stack.txt"
fi
"$uv" pip install --quiet --python "$venv" --no-deps --editable .
touch "$venv/.installed"
