#!/bin/sh
# install.sh BUILD ARGUMENT...: `uv pip install`, at the lock's versions, from the project's folder.
# BUILD names one of PyTorch's own builds, such as cpu or cu126. If it is empty, torch is the lock's.
set -eu
build=$1
shift
[ -n "$build" ] || exec uv pip install --constraints requirements.lock "$@"

# 2.14 is the last torch that is built for CUDA 12, and so for a V100 or a driver below 580.
# Every build takes it, since a study's CPU and GPU tasks must have the same libraries.
{
    grep -Ev '^(torch==|torchvision==|triton==|nvidia-|cuda-)' requirements.lock
    echo 'torch==2.14.*'
} | uv pip install --torch-backend "$build" --constraints - "$@"
