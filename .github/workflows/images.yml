name: Images

# A version's tag publishes the images, to the host in the repository's variable REGISTRY.
# Otherwise they are only built and tried.
on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [containers/**, .dockerignore, pyproject.toml, requirements.lock, .github/workflows/images.yml]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    strategy:
      fail-fast: false
      matrix:
        include:
          - { build: cpu, suffix: -cpu }
          - { build: cu126, suffix: "", oldest: sm_70 }
          - { build: cu130, suffix: -cu130, oldest: sm_75 }
    env:
      BUILD: ${{ matrix.build }}
      IMAGE: histoprog:built
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "17"
      - name: Make room for CUDA's libraries
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: make image BUILD_FLAGS="--label org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - name: Check that the CPU image is under 2 GB
        if: matrix.build == 'cpu'
        run: |
          bytes=$(docker run --rm "$IMAGE" du --summarize --bytes --one-file-system / | cut -f 1)
          echo "$bytes bytes"
          test "$bytes" -lt 2000000000
      - name: Check that torch has kernels for the oldest GPU
        if: matrix.oldest
        env:
          OLDEST: ${{ matrix.oldest }}
        run: docker run --rm "$IMAGE" python -c 'import torch; print(torch._C._cuda_getArchFlags())' | grep -w "$OLDEST"
      - name: Run a study in it
        run: |
          cd "$RUNNER_TEMP"
          curl -fsSL https://get.nextflow.io | bash
          ./nextflow run "$GITHUB_WORKSPACE" -profile test,docker --container "$IMAGE"
          test -s results/report.html
      - name: Publish
        if: github.event_name == 'push'
        env:
          TOKEN: ${{ secrets.GITHUB_TOKEN }}
          REGISTRY: ${{ vars.REGISTRY }}
          SUFFIX: ${{ matrix.suffix }}
        run: |
          name=${REGISTRY:?Set the repository variable REGISTRY to the host of GitHub Packages}/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}$SUFFIX
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker tag "$IMAGE" "$name"
          docker push "$name"
