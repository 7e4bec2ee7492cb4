# One recipe for all images. BUILD is torch's: cpu, cu126 or cu130. The host supplies a GPU's driver.
ARG BASE=debian:bookworm-slim

# Nextflow measures tasks with procps, and Numba takes its threads from libgomp.
FROM ${BASE} AS python
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libgomp1 procps python3 \
    && rm -rf /var/lib/apt/lists/*
ENV VIRTUAL_ENV=/opt/histoprog \
    PATH=/opt/histoprog/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

FROM python AS libraries
ARG UV_CACHE_DIR=/var/cache/uv
ARG UV_LINK_MODE=copy
RUN apt-get update \
    && apt-get install --yes --no-install-recommends binutils python3-pip \
    && pip install --no-cache-dir --break-system-packages uv==0.14.0 \
    && uv venv "$VIRTUAL_ENV"
WORKDIR /usr/src/histoprog
COPY pyproject.toml requirements.lock containers/install.sh ./
ARG BUILD=cu126
# Tests, headers, symbols and OpenVINO's drivers for Intel's accelerators would take the CPU image over 2 GB.
# A run imports only one or two of transformers' models, so those are not compiled ahead.
RUN --mount=type=cache,target=/var/cache/uv ./install.sh "$BUILD" --requirements pyproject.toml \
    && cd "$VIRTUAL_ENV"/lib/python3*/site-packages \
    && find . -type d -name tests -prune -exec rm -r {} + \
    && rm -rf torch/test openvino/libs/*_[gn]pu_* openvino/libs/cache.json \
    && if [ "$BUILD" = cpu ]; then rm -rf torch/include; fi \
    && find torch/lib llvmlite numcodecs igraph -type f \
        \( -name 'libtorch_cpu.so' -o -name 'libtorch_python.so' -o -name 'libllvmlite.so' -o -name '*-linux-gnu.so' -o -name '*.abi3.so' \) \
        -exec strip --strip-unneeded {} + \
    && { python -m compileall -qq -j 0 -x 'transformers/models/' . || true; }

# Apart from its libraries, so that their layer outlasts a change to the source.
FROM libraries AS package
COPY . .
RUN --mount=type=cache,target=/var/cache/uv uv pip install --no-deps --compile-bytecode --prefix /package .

FROM python
ARG BUILD=cu126
# torch compiles large encoders for a GPU with gcc.
RUN [ "$BUILD" = cpu ] || { apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev python3-dev \
    && rm -rf /var/lib/apt/lists/*; }
COPY --from=libraries /opt/histoprog /opt/histoprog
COPY --from=package /package /opt/histoprog

# Google Batch mounts the driver at that path.
ENV LANG=C.UTF-8 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
WORKDIR /tmp
CMD ["histoprog", "--help"]
