PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# The slowest files come first, and stay there.
PARALLEL := --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Most installed modules are never imported. The others are compiled when they first are, and must be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test long quick lint pins

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

demo: $(INSTALLED)
	$(BIN)/lipsync demo $${VIDEOS:+"$$VIDEOS"}

test: $(INSTALLED)
	$(BIN)/pytest -ra -m "not long" $(PARALLEL)

long: $(INSTALLED)
	$(BIN)/pytest -ra -m long

quick: $(INSTALLED)
	$(BIN)/pytest -m "not slow" $(PARALLEL)

# Idle threads would spin on the core that the other process needs.
test long quick: export OMP_WAIT_POLICY = PASSIVE

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pins:
	{ head -n 1 requirements.txt; $(BIN)/pip freeze --all --exclude-editable | sed 's/+cpu//'; } > .venv/pins
	mv .venv/pins requirements.txt
