PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow lint site benchmark

run: .venv/installed
	$(BIN)/ipuflow run pipelines/mlp.py

test: .venv/installed
	$(BIN)/python docs/list_operators.py
	$(BIN)/pytest -q -n auto --dist worksteal

test-slow: .venv/installed
	$(BIN)/pytest -q -n auto --dist worksteal -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p ipuflow
	$(BIN)/lint-imports

site: .venv/installed
	$(BIN)/mkdocs build

benchmark: .venv/installed
	$(BIN)/python tests/benchmarks/run.py $(TOPICS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
