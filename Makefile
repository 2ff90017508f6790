PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow lint benchmarks

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/scaling demo

test: install
	$(BIN)/pytest -n 2 --dist loadgroup

test-slow: install
	$(BIN)/pytest -n 2 --dist loadgroup -m 'slow or hub'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: install
	$(BIN)/python benchmarks/data.py
	$(BIN)/python benchmarks/loading.py
	$(BIN)/python benchmarks/step.py
	$(BIN)/python benchmarks/study.py
