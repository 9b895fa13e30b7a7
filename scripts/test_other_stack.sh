#!/usr/bin/env bash
# Runs the committed tree's tests on the stack that `make env` does not choose on this machine.
#   scripts/test_other_stack.sh [PYTEST ARGUMENTS]
# With glibc 2.39 or later that is the older stack, in a Python 3.10 environment. Otherwise it is
# the current one, in a Debian 13 chroot, which needs root, debootstrap and micromamba.
# What it installs is kept under $SHOWTELL_CACHE (default ~/.cache/showtell).
set -euo pipefail
cd "$(dirname "$0")/.."
export SHOWTELL_CACHE=${SHOWTELL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/showtell}
work=$SHOWTELL_CACHE/other-stack
shared=$(dirname "$PWD")/shared
services=$(scripts/install_test_services.sh)

rm -rf "$work/showtell"
git clone --quiet . "$work/showtell" # with its history, which holds the released code
if [ -d "$shared" ]; then ln -sfn "$shared" "$work/shared"; fi

# shellcheck disable=SC2016 # expanded by the shell that runs it
run_tests='cd "$0/showtell" && scripts/make_env.sh "$0/venv" && exec "$0/venv/bin/pytest" "$@"'

glibc=$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)
if [ "$(printf '2.39\n%s\n' "$glibc" | sort -V | head -n1)" = 2.39 ]; then
  STACK=older PATH="$PATH:$services" exec bash -c "$run_tests" "$work" "$@"
fi

if [ "$(id -u)" != 0 ] || ! command -v debootstrap >/dev/null; then
  echo "The current stack needs a Debian 13 chroot here: install debootstrap and run as root." >&2
  exit 1
fi

root=$SHOWTELL_CACHE/debian-13
if [ ! -e "$root/.bootstrapped" ]; then
  rm -rf "$root"
  debootstrap --variant=minbase --include=ca-certificates trixie "$root" >&2
  touch "$root/.bootstrapped"
fi
cp -L /etc/hosts /etc/resolv.conf "$root/etc/"

# Debian 13's own Python is 3.13, which TFX does not support.
python=$SHOWTELL_CACHE/python-3.12
[ -x "$python/bin/uv" ] ||
  micromamba create --yes --quiet --prefix "$python" -c conda-forge python=3.12 uv >&2

# The mounts live in a namespace of their own, and end with the command.
inside() {
  # shellcheck disable=SC2016
  unshare --mount bash -ec '
    root=$1 folders=$2; shift 2
    for folder in /dev /proc /sys; do mount --rbind "$folder" "$root$folder"; done
    while read -r folder; do
      if [ -d "$folder" ]; then mkdir -p "$root$folder"; mount --bind "$folder" "$root$folder"; fi
    done <<<"$folders"
    exec chroot "$root" "$@"' inside "$root" \
    "$(printf '%s\n' "$SHOWTELL_CACHE" "$shared" "${HF_HOME:-$HOME/.cache/huggingface}")" "$@"
}

if [ ! -e "$root/.tools" ]; then
  inside apt-get update -qq >&2
  inside env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
    chromium chromium-driver curl default-jre-headless g++ git iproute2 make procps >&2
  touch "$root/.tools"
fi
cp -L /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/" # trust what this machine trusts

inside env STACK=current UV_CACHE_DIR="$SHOWTELL_CACHE/uv" \
  PATH="/usr/sbin:/usr/bin:$python/bin:$services" bash -c "$run_tests" "$work" "$@"
