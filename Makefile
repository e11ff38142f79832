# Every target sets up what it needs in .venv. Only Python 3.11 or later is assumed.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow lint

demo: .venv/installed
	$(BIN)/python examples/coast.py build/demo
	$(BIN)/deepwarp fit build/demo/coast.csv --target height -o build/demo/coast.dw --report build/demo/coast.html
	$(BIN)/deepwarp predict build/demo/coast.dw build/demo/coast_new.csv -o build/demo/predicted.csv
	@head -n 4 build/demo/predicted.csv

test: .venv/installed-dev
	$(PYTEST) -m "not slow"

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	@echo "Installing deepwarp and what it needs into .venv (a minute or two, once)."
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev]'
	@touch $@
