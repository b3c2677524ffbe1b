PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run install test quick lint

run: .venv/.core
	$(BIN)/fmrl fit cartpole-swingup --noise 0.02

install: .venv/.dev

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

quick: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m "not slow"

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[dev]"
	touch $@ .venv/.core
