PYTHON ?= python3
BIN := .venv/bin
# The releases that the tests pass with; the package itself accepts a range.
TORCH := torch==2.14.1 torchvision==0.29.1

.PHONY: run test lint install

run: install  ## The main job; ARGS="--data FOLDER" passes options on.
	$(BIN)/python jobs/ablate_moe.py $(ARGS)

test: install
	$(BIN)/python -m pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH) -e '.[dev]'
	touch $@
