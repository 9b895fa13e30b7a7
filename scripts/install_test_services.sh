#!/usr/bin/env bash
# Installs the servers that the tests start, MySQL, SeaweedFS and MLflow, from conda-forge.
# It prints the folders that hold them, so:   PATH="$PATH:$(scripts/install_test_services.sh)"
set -euo pipefail
cache=${SHOWTELL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/showtell}

install() {
  local prefix="$cache/$1"
  if [ ! -e "$prefix/.installed" ]; then
    command -v micromamba >/dev/null || { echo "Install micromamba, and run this again." >&2; exit 1; }
    rm -rf "$prefix" # what an interrupted install left
    micromamba create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "$2" >&2
    touch "$prefix/.installed"
  fi
}

install mysql-8.4 'mysql-server=8.4'
install seaweedfs seaweedfs
install mlflow 'mlflow>=3'
# mlflow-skinny also installs a command called `mlflow`, which cannot run a server.
mkdir -p "$cache/bin" && ln -sf "$cache/mlflow/bin/mlflow" "$cache/bin/mlflow-full"
echo "$cache/mysql-8.4/bin:$cache/seaweedfs/bin:$cache/bin"
