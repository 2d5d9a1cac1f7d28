PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4

.PHONY: demo test examples docs lint bench

demo: .venv/.has-core
	$(BIN)/jhough demo

# Most of the time goes to compiling, so the workers share a cache: yours, or else a fresh one.
# tests/conftest.py sets XLA's flags and the order of the files.
test: .venv/.has-test .venv/.has-docs
	fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && \
	JAX_COMPILATION_CACHE_DIR="$${JAX_COMPILATION_CACHE_DIR:-$$fresh}" \
	JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0 OPENBLAS_NUM_THREADS=1 \
	$(PYTEST) --dist loadfile --no-loadscope-reorder --ignore tests/test_examples.py

examples: .venv/.has-test
	OPENBLAS_NUM_THREADS=1 $(PYTEST) tests/test_examples.py

docs: .venv/.has-docs
	$(BIN)/python -m mkdocs build --strict

lint: .venv/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.has-bench
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
