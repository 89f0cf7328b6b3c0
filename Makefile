PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run replay test quick lint docs ui install

run: $(INSTALLED)  ## Run the whole pipeline through Prefect.
	@git rev-parse --git-dir >/dev/null 2>&1 || git init --quiet  # DVC needs a git repository, and a tarball has none.
	@$(BIN)/python -m flows.pipeline

replay: $(INSTALLED)  ## Demonstrate the monitor on a drifting stream.
	@git rev-parse --git-dir >/dev/null 2>&1 || git init --quiet
	@$(BIN)/python -m flows.replay

test: $(INSTALLED)
	$(BIN)/python -m pytest

quick: $(INSTALLED)  ## Run all tests except those that start a pipeline or take seconds each.
	$(BIN)/python -m pytest -m "not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)  ## Build the manual and the API reference as a website in site/.
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

ui: $(INSTALLED)  ## Start MLflow's UI on http://127.0.0.1:5000.
	MLFLOW_DISABLE_TELEMETRY=true $(BIN)/mlflow ui --backend-store-uri sqlite:///mlflow.db

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "calibayes needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	@touch $@
