PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# The slowest files come first, and stay there.
PARALLEL := --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Most installed modules are never imported. The others are compiled when they first are, and must be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test quick extras lint docs pins

install: $(INSTALLED)

# Tests read two files of syncnet-python, whose dependencies would clash with ours.
$(INSTALLED): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable . syncnet-python==0.2.3
	touch $@

demo: $(INSTALLED)
	$(BIN)/lipsync demo $${VIDEOS:+"$$VIDEOS"}

test: $(INSTALLED)
	$(BIN)/pytest -ra -m "not extras" $(PARALLEL)

quick: $(INSTALLED)
	$(BIN)/pytest -m "not slow and not extras" $(PARALLEL)

# FID and RetinaFace need torchvision, which needs the torch that it was built with.
# RetinaFace's dependencies overwrite OpenCV with a build that needs libGL.
extras:
	$(PYTHON) -m venv .venv-extras
	grep -v '^torch==' requirements.txt > .venv-extras/pins
	.venv-extras/bin/pip install --quiet --no-compile --requirement .venv-extras/pins \
		torch==2.14.1 torchvision==0.29.1 torch-fidelity==0.4.0 --editable '.[fid,retinaface]'
	.venv-extras/bin/pip install --quiet --no-compile --constraint .venv-extras/pins \
		--force-reinstall --no-deps opencv-python-headless
	.venv-extras/bin/pytest -ra -m extras

# Idle threads would spin on the core that the other process needs.
test quick: export OMP_WAIT_POLICY = PASSIVE

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python -m tests.command_reference

pins:
	{ head -n 1 requirements.txt; $(BIN)/pip freeze --all --exclude-editable --exclude syncnet-python | sed 's/+cpu//'; } > .venv/pins
	mv .venv/pins requirements.txt
