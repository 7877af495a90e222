PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
# Packages newer than this day are left out when the pins are made again.
PINS_AS_OF := 2026-09-20

.PHONY: install demo up down test lint bench pins

install: .venv/.installed

.venv/.installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sweepflow needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv==0.13.15
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.txt -e .
	$(BIN)/python -m compileall -q plugins
	@touch $@

.venv/.dev: .venv/.installed requirements-dev.txt
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements-dev.txt
	@touch $@

# The quickstart trains on the CPU, so the demo leaves any real GPUs alone.
demo: install
	SWEEPFLOW_GPUS=$${SWEEPFLOW_GPUS:-virtual:8} $(BIN)/sweepflow run include/experiments/quickstart.yaml
	@$(BIN)/sweepflow report quickstart

up down: install
	@$(BIN)/sweepflow $@

test: .venv/.dev
	$(BIN)/python -m pytest -n 3 --dist loadfile $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

COMPILE := $(UV) pip compile --quiet --universal --python-version 3.11 --no-annotate \
	--exclude-newer $(PINS_AS_OF) --custom-compile-command "make pins"
pins:
	$(COMPILE) pyproject.toml --extra quickstart -o requirements.txt
	$(COMPILE) --group dev -c requirements.txt -o requirements-dev.txt
