PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run replay test quick lint ui install

run: $(INSTALLED)  ## the whole pipeline, through Prefect
	@git rev-parse --git-dir >/dev/null 2>&1 || git init --quiet  # DVC needs git, a tarball has none
	@$(BIN)/python -m flows.pipeline

replay: $(INSTALLED)  ## the monitor, on a drifting stream
	@git rev-parse --git-dir >/dev/null 2>&1 || git init --quiet
	@$(BIN)/python -m flows.replay

test: $(INSTALLED)
	$(BIN)/python -m pytest

quick: $(INSTALLED)  ## without the tests that start a pipeline or take seconds each
	$(BIN)/python -m pytest -m "not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/lint-imports

ui: $(INSTALLED)  ## MLflow, on http://127.0.0.1:5000
	MLFLOW_DISABLE_TELEMETRY=true $(BIN)/mlflow ui --backend-store-uri sqlite:///mlflow.db

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "calibayes needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	@touch $@
