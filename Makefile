# Each target sets up what it needs in .venv, and rebuilds the kernels if their sources changed.
PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

KERNEL_SOURCES := $(shell find csrc -type f) CMakeLists.txt setup.py
CXX_FILES := $(shell find csrc python_tests -regex '.*\.\(h\|cpp\|cu\|cuh\)')
INSTALL := $(VENV)/bin/pip install --quiet --no-build-isolation
BIN := $(VENV)/bin

.PHONY: install demo test lint format bench gpu-check release-check

install: $(VENV)/.built

# torch comes first, so that the build does not download a second copy for itself.
$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'torch>=2.11' torchvision 'setuptools>=77' pybind11 cmake ninja
	$(INSTALL) --editable '.[dev]'
	touch $@

$(VENV)/.built: $(KERNEL_SOURCES) | $(VENV)/.installed
	$(INSTALL) --no-deps --no-index --editable .
	touch $@

demo: install
	rm -rf build/demo
	$(BIN)/rsvqa train --out build/demo
	$(BIN)/rsvqa ask build/demo docs/scene.png \
		"Is there a pond?" "How many buildings are there?" "Is it a rural or an urban area?"

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/mypy

format: install
	$(BIN)/ruff check --fix
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CXX_FILES)

bench: install
	$(BIN)/pytest benchmarks --benchmark-quiet --benchmark-json build/benchmarks.json $(ARGS)
	$(BIN)/python -m benchmarks.page build/benchmarks.json --out build

# Offline, so it takes the Python that it is given, or .venv's, and sets nothing up.
gpu-check:
	PYTHON=$(PYTHON) scripts/gpu-check.sh

release-check: install
	$(BIN)/pytest -m release
