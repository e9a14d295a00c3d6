PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --editable

.PHONY: run test test-slow lint benchmark

run: .venv/installed
	$(BIN)/ipuflow run pipelines/mlp.py

test: .venv/installed-dev
	$(BIN)/python docs/list_operators.py
	$(BIN)/pytest -q -n auto

test-slow: .venv/installed-dev
	$(BIN)/pytest -q -n auto -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p ipuflow
	$(BIN)/lint-imports

benchmark: .venv/installed-dev
	$(BIN)/python tests/benchmarks/run.py $(TOPICS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed
