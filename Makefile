PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
TOOLS := $(CURDIR)/.tools
NF_TEST_VERSION := 0.9.5
NF_TEST_URL := https://github.com/askimed/nf-test/releases/download/v$(NF_TEST_VERSION)/nf-test-$(NF_TEST_VERSION).tar.gz
NF_TEST := $(shell command -v nf-test || echo "$(TOOLS)/nf-test")
NO_NF_TEST := The module tests were NOT run: nf-test is not on PATH, and could not be downloaded.

# The tests start Nextflow some sixty times, so its JVM is tuned to start: it loads an archive of
# classes, and does not verify them.
QUICK_JVM := -XX:+IgnoreUnrecognizedVMOptions -XX:+UseSerialGC -XX:TieredStopAtLevel=1 \
	-XX:MetaspaceSize=256m -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote
CLASSES := .tools/nextflow.jsa
QUICK_START := NFT_JAVA_ARGS="$(QUICK_JVM)" \
	NXF_OPTS="$(QUICK_JVM) '-XX:SharedArchiveFile=$(CURDIR)/$(CLASSES)'"

# The build of torch in .venv, which is kept once chosen. The lock's needs driver 580 and a GPU of
# compute capability 7.5, so a machine with less takes the build for CUDA 12.6.
INSTALLED_TORCH := $(shell cat .venv/ready 2>/dev/null)
TORCH ?= $(or $(INSTALLED_TORCH),$(shell nvidia-smi --query-gpu=compute_cap,driver_version --format=csv,noheader 2>/dev/null \
	| awk -F, 'NF == 2 && $$1 + 0 < 10 && ($$1 + 0 < 7.5 || $$2 + 0 < 580) { print "cu126"; exit }'))
OTHER_TORCH := $(if $(filter x$(INSTALLED_TORCH),x$(TORCH)),,other-torch)

# The build of torch in an image.
BUILD ?= cu126
SUFFIX := $(addprefix -,$(filter-out cu126,$(BUILD)))
ENGINE ?= docker
BASE ?= debian:bookworm-slim
IMAGE ?= histoprog:0.1.0$(SUFFIX)
APPTAINER ?= apptainer
SIF ?= histoprog$(SUFFIX).sif
CHECKS ?= /tmp/histoprog-checks

.PHONY: setup demo test lint docs pytest nf-test bench bench-gpu lock image sif push check-containers other-torch

setup: .venv/ready

# Two builds of CUDA's libraries would overwrite each other's files.
.venv/ready: pyproject.toml requirements.lock $(OTHER_TORCH)
	$(PYTHON) -m venv $(if $(OTHER_TORCH),--clear) .venv
	"$(BIN)/python" -m pip install --quiet uv==0.14.0
	PATH="$(BIN):$$PATH" containers/install.sh "$(TORCH)" --quiet --python "$(BIN)/python" --compile-bytecode --editable '.[test]'
	@echo "Fetching Nextflow, and compiling UMAP's kernels, once"
	"$(BIN)/histoprog" nextflow -version & fetching=$$!; \
	"$(BIN)/python" -c "import numpy, histoprog.atlas.gallery as it; it.two_dimensions(numpy.eye(99), 0)" && wait $$fetching
	echo $(TORCH) > $@

# Two small studies: phenotypes on slides, and regions learned from cores.
demo: demo/phenotypes/samplesheet.csv demo/regions/samplesheet.csv
	cd demo && "$(BIN)/histoprog" run --input phenotypes/samplesheet.csv --outdir phenotypes/results \
		--encoder resnet18 --batch_slides 40 -resume
	cd demo && "$(BIN)/histoprog" run --input regions/samplesheet.csv --outdir regions/results \
		--arms nuclei-hot,nuclei-cold --folds 0 --batch_slides 150 -resume
	@printf '\nHPL report:   %s\nDOVER report: %s\n' "$(CURDIR)"/demo/phenotypes/results/report.html "$(CURDIR)"/demo/regions/results/report.html

demo/phenotypes/samplesheet.csv: | setup
	rm -rf $(@D)
	"$(BIN)/histoprog" simulate $(@D) --patients 50 --damaged 4

demo/regions/samplesheet.csv: | setup
	rm -rf $(@D)
	"$(BIN)/histoprog" simulate-regions $(@D) --patients 50 --external 20 --threads 2

test: setup
	@"$(BIN)/python" -m compileall -q python
	@$(MAKE) --no-print-directory -j 3 lint pytest nf-test
	@[ -x "$(NF_TEST)" ] || echo "$(NO_NF_TEST)"

lint: setup docs
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache --no-logo
	"$(BIN)/histoprog" schema > .schema.json && mv .schema.json nextflow_schema.json

# The manual, in site/. A broken link or anchor fails it.
docs: setup
	NO_MKDOCS_2_WARNING=1 "$(BIN)/mkdocs" build --strict

$(CLASSES): .venv/ready
	@mkdir -p "$(TOOLS)"
	@cd "$(TOOLS)" && NXF_OPTS="$(QUICK_JVM) -XX:ArchiveClassesAtExit=$(@F)" "$(BIN)/histoprog" nextflow run "$(CURDIR)" --help >/dev/null

pytest: setup $(CLASSES)
	@"$(BIN)/python" -m compileall -q python
	@$(QUICK_START) "$(BIN)/pytest" -q -n 2 --dist loadfile --no-loadscope-reorder

# nf-test needs a program named `nextflow`, and looks in NEXTFLOW_HOME first.
# It runs one test at a time, so the pipeline's tests go beside the modules'. Those skip the
# pipeline's config, which is a fifth of their start.
nf-test: setup $(CLASSES)
	@"$(BIN)/python" -m compileall -q python
	@printf '#!/bin/sh\nexec "%s/histoprog" nextflow $${ONLY_CONFIG:+-C "$$ONLY_CONFIG"} "$$@"\n' "$(BIN)" > "$(TOOLS)/nextflow"
	@chmod +x "$(TOOLS)/nextflow"
	@[ -x "$(NF_TEST)" ] || "$(BIN)/python" -c "import shutil, urllib.request as web; \
		shutil.unpack_archive(web.urlretrieve('$(NF_TEST_URL)')[0], '$(TOOLS)', 'gztar')" 2>/dev/null; \
	if [ -x "$(NF_TEST)" ]; then \
		OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 NUMBA_NUM_THREADS=1 \
			"$(BIN)/python" tests/nextflow_fixtures.py .nf-test/fixtures || exit; \
		export NEXTFLOW_HOME="$(TOOLS)" $(QUICK_START); \
		"$(NF_TEST)" test --ci --log .nf-test/pipeline.log tests/pipeline >.nf-test/pipeline.txt 2>&1 & beside=$$!; \
		ONLY_CONFIG="$(CURDIR)/tests/nextflow.config" "$(NF_TEST)" test --ci --without-trace tests/modules; modules=$$?; \
		wait $$beside; pipeline=$$?; \
		cat .nf-test/pipeline.txt; \
		exit $$((modules || pipeline)); \
	else \
		echo "$(NO_NF_TEST)"; \
	fi

# The peers are installed under .tools/peers on first use.
bench: setup
	"$(BIN)/python" benchmarks/speed/run.py $(FLAGS)

# It needs no `make setup`, only the few libraries that docs/performance.md lists.
bench-gpu:
	PYTHONPATH="python:$$PYTHONPATH" $(or $(wildcard .venv/bin/python),$(PYTHON)) benchmarks/speed/gpu.py $(FLAGS)

# Afterwards, run `.venv/bin/pytest -m compiles` too.
lock: setup
	"$(BIN)/uv" pip compile --quiet pyproject.toml --extra test --universal --python-version 3.11 \
		--fork-strategy fewest --no-header --no-annotate --output-file requirements.lock

image:
	$(ENGINE) build $(BUILD_FLAGS) --build-arg BASE=$(BASE) --build-arg BUILD=$(BUILD) --tag $(IMAGE) --file containers/Dockerfile .

sif:
	rm -f "$(SIF).tar"
	$(ENGINE) save --output "$(SIF).tar" $(IMAGE)
	$(APPTAINER) build --force $(SIF_FLAGS) "$(SIF)" "docker-archive://$(SIF).tar"
	rm "$(SIF).tar"

push:
	$(if $(REGISTRY),,$(error Name your registry: make push REGISTRY=host/project))
	$(ENGINE) tag $(IMAGE) $(REGISTRY)/$(IMAGE)
	$(ENGINE) push $(REGISTRY)/$(IMAGE)

# As root, with Podman, runc, debootstrap, Apptainer, Slurm and munge. See docs/validation.md.
check-containers: setup
	mkdir -p "$(CHECKS)"
	rm -rf "$(CHECKS)/local" "$(CHECKS)/podman" "$(CHECKS)/slurm" "$(CHECKS)/dover"
	benchmarks/one_node/image.sh "$(CHECKS)"
	$(MAKE) sif ENGINE=podman IMAGE=localhost/histoprog SIF="$(CHECKS)/histoprog.sif" \
		SIF_FLAGS='--disable-cache --mksquashfs-args "-noD -noF"'
	benchmarks/one_node/with_slurm.sh "$(CHECKS)" "$(BIN)/python" benchmarks/containers.py "$(CHECKS)"
