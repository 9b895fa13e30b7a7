#!/usr/bin/env bash
# Builds deploy/Dockerfile with buildah, then trains the synthetic default in the image, under a
# user id that the image has never heard of. It needs no daemon.
#   scripts/build_image.sh [TAG] [ARGUMENTS OF buildah build]
# Where no registry can be reached, DEBOOTSTRAP=1 makes the base image too, from Debian 13 and
# conda-forge's Python; that needs root, debootstrap and micromamba.
# BUILDAH is the command, with any global options. LIMITS, such as --ulimit, go to each container.
set -euo pipefail
cd "$(dirname "$0")/.."
tag=${1:-showtell:latest}
arguments=("${@:2}")
read -ra buildah <<<"${BUILDAH:-buildah}"
read -ra limits <<<"${LIMITS:-}"

make_base() {
  local container root bundle=/etc/ssl/certs/ca-certificates.crt
  container=$("${buildah[@]}" from scratch)
  root=$("${buildah[@]}" mount "$container")
  debootstrap --variant=minbase --include=ca-certificates trixie "$root"
  micromamba create --yes --quiet --prefix "$root/opt/python" --relocate-prefix /opt/python \
    --always-copy -c conda-forge python=3.11 pip
  cp -L "$bundle" "$root$bundle" # trust what this machine trusts
  "${buildah[@]}" config --env PATH=/opt/python/bin:/usr/sbin:/usr/bin \
    --env SSL_CERT_FILE="$bundle" --env PIP_CERT="$bundle" "$container"
  "${buildah[@]}" commit --quiet --rm "$container" "$1"
}

if [ -n "${DEBOOTSTRAP:-}" ]; then
  base=localhost/showtell-base
  "${buildah[@]}" inspect --type image "$base" >/dev/null 2>&1 || make_base "$base"
  arguments+=(--build-arg "BASE_IMAGE=$base" --pull=never)
fi
"${buildah[@]}" build "${limits[@]}" --file deploy/Dockerfile --tag "$tag" "${arguments[@]}" .

container=$("${buildah[@]}" from "${limits[@]}" --pull=never "$tag")
trap '"${buildah[@]}" rm "$container" >/dev/null' EXIT
"${buildah[@]}" run --user 54321:54321 "$container" -- \
  sh -c 'showtell run && showtell status'
