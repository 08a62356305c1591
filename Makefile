PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock --editable

.PHONY: demo test benchmark gpu lock

demo: .venv/installed
	$(BIN)/nodewise demo

test: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest -n 2 --dist loadfile -m "not clocked"
	$(BIN)/pytest -m clocked

benchmark: .venv/installed-dev .venv/peers
	PYTHONPATH=.venv/peers $(BIN)/python benchmarks/run.py $(ARGS)

# It installs nothing, so that it runs with no network.
gpu:
	$(if $(wildcard .venv/installed-dev),$(BIN)/python,$(PYTHON)) benchmarks/gpu.py $(ARGS)

# The last DGL that imports under a current PyTorch. It needs an old setuptools, so it is kept apart.
.venv/peers: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --target $@ dgl==1.1.3 setuptools==69.5.1 gensim==4.4.0 smart_open wrapt

# Pins the versions that are in .venv now.
lock: .venv/installed-dev
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements.lock

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed
