# `make example` and `make test` set everything up. Environments and compiler output go to CACHE.
TORCH ?= 2.15
PYTHON ?= python3
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/blockmap
PYTEST_ARGS ?=
FUZZ_ARGS ?= -seed=1 -runs=20000
GPU_TORCH ?= 2.11
GPU_PYTHON ?= python3.12

BIN := $(CACHE)/torch-$(TORCH)/venv/bin
LINT := $(CACHE)/lint/bin
CARGO := $(BIN)/python build_support/native.py
CPP_FILES = $(shell git ls-files --cached --others --exclude-standard '*.cpp' '*.hpp' '*.h' '*.c')
HOST = $(shell rustc -vV | sed -n 's/^host: //p' | tr a-z- A-Z_)
VALGRIND := valgrind --quiet --error-exitcode=9 --leak-check=full \
	--show-leak-kinds=definite,indirect --errors-for-leak-kinds=definite,indirect
# The tests call cmake, and the fuzzer cargo-fuzz.
export PATH := $(BIN):$(CACHE)/fuzz/bin:$(PATH)
export CARGO_TARGET_DIR := $(CACHE)/torch-$(TORCH)/target

# metatensor-torch, the oracle of the tests, does not run on torch 2.16.
REQUIREMENTS := tests/requirements.txt $(if $(filter 2.16%,$(TORCH)),,tests/requirements-peer.txt)
# Stamps are named by content, because a fresh clone makes every file look new.
stamp = $(1)/.installed-$(firstword $(shell cat $(2) | cksum))
ENVIRONMENT := $(call stamp,$(BIN),$(REQUIREMENTS))
LINTERS := $(call stamp,$(LINT),build_support/requirements-lint.txt)

.PHONY: help install install-library install-python example test test-core test-docs test-memory test-packaging
.PHONY: fuzz bench generate wheel gpu-bundle lint format
.NOTPARALLEL:

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s%s\n", $$1, $$2 }' Makefile

$(ENVIRONMENT):
	$(PYTHON) -m venv $(dir $(BIN))
	$(BIN)/pip install --quiet 'torch==$(TORCH).*' $(addprefix -r ,$(REQUIREMENTS))
	touch $@

$(LINTERS):
	$(PYTHON) -m venv $(dir $(LINT))
	$(LINT)/pip install -r build_support/requirements-lint.txt
	touch $@

install: $(if $(PREFIX),install-library,install-python) ## build into the environment for TORCH, or into PREFIX

install-library: $(if $(LIBTORCH),,$(ENVIRONMENT))
	BLOCKMAP_LIBTORCH='$(LIBTORCH)' $(if $(LIBTORCH),$(PYTHON),$(BIN)/python) build_support/install.py '$(PREFIX)'

install-python: $(ENVIRONMENT)
	@echo "Building blockmap for torch $(TORCH); the first time takes a few minutes."
	rm -rf build
	$(BIN)/pip install --quiet --no-build-isolation --no-deps --force-reinstall .

example: install-python ## fit a potential from start to finish
	$(BIN)/python examples/lennard_jones.py

test: install-python ## run the Rust and Python tests
	$(CARGO) test --locked --no-default-features
	$(CARGO) test --locked --release --doc
	$(BIN)/pytest $(PYTEST_ARGS)

test-memory: install-python ## run the C example and the DLPack module under valgrind
	CARGO_TARGET_$(HOST)_RUNNER='$(VALGRIND)' $(CARGO) test --locked --no-default-features --lib dlpack
	BLOCKMAP_TEST_RUNNER='$(VALGRIND)' $(BIN)/pytest tests/exchange/test_c_api.py -k example

test-core: install-python ## run the Python tests of the classes, the files and compiling
	$(BIN)/pytest tests/core tests/stored tests/graphs $(PYTEST_ARGS)

test-docs: install-python ## run the shell and C++ blocks of the manual
	$(BIN)/pytest -m docs tests/test_docs.py $(PYTEST_ARGS)

test-packaging: $(ENVIRONMENT) ## install from the folder, a wheel and git, and run each result
	$(BIN)/pytest tests/packaging/installs.py $(PYTEST_ARGS)

$(CACHE)/fuzz/bin/cargo-fuzz:
	cargo install cargo-fuzz --version 0.13.2 --locked --root $(CACHE)/fuzz --target-dir $(CACHE)/fuzz/target

fuzz: $(ENVIRONMENT) $(CACHE)/fuzz/bin/cargo-fuzz ## fuzz the parsers
	$(BIN)/python fuzz/run.py $(FUZZ_ARGS)

bench: RESULTS = $(CACHE)/torch-$(TORCH)
bench: install-python ## time blockmap beside metatensor-torch, and draw docs/speed.png
	$(BIN)/pip install --quiet -r benches/requirements.txt
	$(BIN)/python benches/run.py --json $(RESULTS)/python.json
	$(BIN)/python benches/native.py --json $(RESULTS)/native.json
	$(BIN)/python benches/report.py docs/speed.png $(RESULTS)/python.json $(RESULTS)/native.json
	set -e; for name in jobs drop_in loading exchange scaling; do $(BIN)/python benches/$$name.py; done

generate: $(ENVIRONMENT) ## rewrite the generated files
	$(BIN)/python build_support/kernels.py
	$(MAKE) install-python
	$(BIN)/python build_support/generate.py

wheel: $(ENVIRONMENT) ## build a wheel for TORCH into dist/
	rm -rf build
	$(BIN)/pip wheel --no-build-isolation --no-deps --wheel-dir dist .

gpu-bundle: GPU_CACHE = $(CACHE)/$(notdir $(GPU_PYTHON))
gpu-bundle: ## pack a wheel, the tests and the benchmarks for an offline GPU machine
	$(MAKE) wheel TORCH=$(GPU_TORCH) PYTHON=$(GPU_PYTHON) CACHE=$(GPU_CACHE)
	$(GPU_CACHE)/torch-$(GPU_TORCH)/venv/bin/python build_support/gpu_bundle.py $(BUNDLE_ARGS)

lint: $(ENVIRONMENT) $(LINTERS) ## check formatting, lints and types
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	$(CARGO) clippy --locked --release --all-targets -- -D warnings
	$(CARGO) clippy --locked --release --all-targets --no-default-features -- -D warnings
	$(CARGO) clippy --locked --release --manifest-path fuzz/Cargo.toml -- -D warnings
	$(LINT)/clang-format --dry-run --Werror $(CPP_FILES)
	$(LINT)/ruff format --check
	$(LINT)/ruff check
	$(LINT)/mypy --python-executable $(BIN)/python --cache-dir $(CACHE)/torch-$(TORCH)/mypy

format: $(LINTERS) ## format all code
	cargo fmt
	cargo fmt --manifest-path fuzz/Cargo.toml
	$(LINT)/clang-format -i $(CPP_FILES)
	$(LINT)/ruff check --quiet --fix-only
	$(LINT)/ruff format
