PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Their own pins cannot live beside ours. The code that we call runs without them.
OLD_PINS := momentfm==0.1.4 uni2ts==2.0.0 gluonts==0.17.0 jax2onnx==0.20.0

# The oldest JAX that we allow, one whose compiler has crashed on our programs, and the newest.
JAX_VERSIONS ?= jax==0.10.2 jax==0.11.2 jax
JAX_PYTHON ?= python3.12

.PHONY: run install test test-all test-jax quick lint docs

run: .venv/.core
	$(BIN)/fmrl fit cartpole-swingup --noise 0.02

install: .venv/.dev

test: install
	$(PYTEST) -m "not long"

test-all: install
	$(PYTEST)

quick: install
	$(PYTEST) -m "not slow and not long"

# In an environment of its own, where each JAX gets the newest flax, optax and orbax that allow it.
test-jax: BIN := .venv-jax/bin
test-jax: PIP := .venv-jax/bin/python -m pip install --quiet --constraint constraints.txt
test-jax:
	$(JAX_PYTHON) -m venv .venv-jax
	$(PIP) --no-deps $(OLD_PINS)
	set -e; for jax in $(JAX_VERSIONS); do \
		$(PIP) --upgrade --editable ".[dev]" "$$jax" flax optax orbax-checkpoint; \
		$(BIN)/python -c "import jax; print('jax', jax.__version__)"; \
		$(BIN)/python -m pytest --numprocesses 2 -m "not slow and not long"; \
	done

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[dev]"
	$(PIP) --no-deps $(OLD_PINS)
	touch $@ .venv/.core
