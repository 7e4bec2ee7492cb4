name: Tests

on:
  push:
    branches: [main]
  pull_request:
  # A new Nextflow can break the pipeline without any commit.
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: Nextflow ${{ matrix.nextflow }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          # What `make setup` installs.
          - nextflow: oldest
            torch: ""
          # The torch that the images hold.
          - nextflow: current
            torch: cpu
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "17"
      - name: Make room for CUDA's libraries
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Install the current Nextflow, and lint the pipeline with it
        if: matrix.nextflow == 'current'
        run: |
          mkdir "$RUNNER_TEMP/nextflow"
          (cd "$RUNNER_TEMP/nextflow" && curl -fsSL https://get.nextflow.io | bash)
          echo "$RUNNER_TEMP/nextflow" >> "$GITHUB_PATH"
          "$RUNNER_TEMP/nextflow/nextflow" lint main.nf nextflow.config conf modules subworkflows
      - name: Run every check
        env:
          TORCH: ${{ matrix.torch }}
        run: |
          make test
          # `make test` goes on without the modules' tests if it cannot download nf-test.
          test -x .tools/nf-test
