# Every target sets up what it needs in .venv. Only Python 3.11 or later is assumed.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

# The tests start many processes, each of which would otherwise compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-slow lint

demo: .venv/installed
	mkdir -p build/demo
	cd build/demo && ../../$(BIN)/python ../../examples/pours.py
	cd build/demo && ../../$(BIN)/deepwarp fit pours.csv --target strength --missing=-999 \
		-o pours.dw --report pours.html
	cd build/demo && ../../$(BIN)/deepwarp predict pours.dw planned.csv -o -
	@echo "Open build/demo/pours.html for the report."

docs: .venv/installed-docs
	$(BIN)/python -m zensical build --strict --clean
	@echo "The manual is in build/site. To read and search it: $(BIN)/python -m zensical serve"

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

.venv/installed-docs: .venv/installed
	$(PIP) --editable '.[docs]'
	@touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev]'
	@touch $@
