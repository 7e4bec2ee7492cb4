#!/bin/bash
# Build the image without a registry: on a Debian made by debootstrap, from this machine's uv cache.
# Where PyTorch's own index is out of reach, an empty BUILD takes the lock's torch.
set -euo pipefail
base=$1/base

if ! podman image exists localhost/histoprog-base; then
    [ -x "$base/bin/ps" ] || debootstrap --variant=minbase --include=procps bookworm "$base"
    # The build must trust whatever this machine trusts.
    cp /etc/ssl/certs/ca-certificates.crt "$base/etc/host.crt"
    tar -C "$base" -c . | podman import \
        --change 'ENV SSL_CERT_FILE=/etc/host.crt' --change 'ENV PIP_CERT=/etc/host.crt' \
        - localhost/histoprog-base
fi

make image ENGINE='podman --runtime runc' IMAGE=localhost/histoprog BASE=localhost/histoprog-base BUILD="${BUILD-cpu}" \
    BUILD_FLAGS="--pull=never --network=host --ulimit nofile=1024:1024 --ulimit nproc=1024:1024 \
        --volume $(.venv/bin/uv cache dir):/host-cache --build-arg UV_CACHE_DIR=/host-cache"
