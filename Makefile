# Each target sets up .venv as far as it needs.
PYTHON ?= $(shell for p in python3.14 python3 python; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-thorough test-slow lint docs bench

demo: .venv/with-plots
	$(BIN)/python examples/coral.py

test: .venv/with-test
	$(PYTEST) -m "not slow and not thorough"

test-thorough: .venv/with-test
	$(PYTEST) -m "thorough and not slow"

test-slow: .venv/with-test
	$(BIN)/python -m pytest -m slow -rP

lint: .venv/with-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

docs: .venv/with-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/sphinx-build --fail-on-warning --quiet docs docs/_build/html

bench: .venv/with-bench
	$(BIN)/python -m tests.benchmarks

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

$(BIN)/python:
	$(if $(PYTHON),,$(error Python 3.14 or newer is needed: run make PYTHON=/path/to/python))
	$(PYTHON) -m venv .venv
