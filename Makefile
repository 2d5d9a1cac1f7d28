PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4

.PHONY: demo test examples docs lint bench

demo: .venv/.has-core
	$(BIN)/jhough demo

# Most of the time goes to compiling. tests/conftest.py sets XLA's flags, and groups the tests by
# the programs that they share.
test: .venv/.has-test .venv/.has-docs
	OPENBLAS_NUM_THREADS=1 $(PYTEST) --dist loadgroup --no-loadscope-reorder --ignore tests/test_examples.py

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
