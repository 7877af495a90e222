PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
# Packages newer than this day are left out when the pins are made again.
PINS_AS_OF := 2026-11-29

.PHONY: install install-cluster install-finetune install-frameworks demo demo-search demo-finetune demo-serve up down test test-all test-quick lint wheel bench pins

install: .venv/.installed

.venv/.installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sweepflow needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv==0.13.15
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.txt -e .
	$(BIN)/python -m compileall -q plugins
	@touch $@

install-cluster: .venv/.cluster

.venv/.cluster: .venv/.installed requirements-cluster.txt
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements-cluster.txt
	@touch $@

.venv/.dev: .venv/.cluster requirements-dev.txt
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements-dev.txt
	@touch $@

install-finetune: .venv/.finetune

# The pins are constraints, not a list to install, so that a CPU build of torch brings no CUDA libraries.
# torch comes through pip, whose settings are where people choose their build of it.
.venv/.finetune: .venv/.installed requirements-finetune.txt
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile -c requirements-finetune.txt torch
	$(UV) pip install --quiet --python $(BIN)/python -c requirements-finetune.txt -r pyproject.toml --extra finetune
	@# Compiles the few modules that are used, which every job would otherwise do again where that is off.
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -c 'import peft, accelerate.commands.launch, torch.distributed.run; from transformers import BertModel, Trainer'
	@touch $@

install-frameworks: .venv/.frameworks

.venv/.frameworks: .venv/.finetune requirements-frameworks.txt
	$(UV) pip install --quiet --python $(BIN)/python -c requirements-frameworks.txt --group frameworks
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -c 'import deepspeed.launcher.runner, lightning' > /dev/null
	@touch $@

# The quickstart trains on the CPU, so the demo leaves any real GPUs alone.
demo: install
	SWEEPFLOW_GPUS=$${SWEEPFLOW_GPUS:-virtual:8} $(BIN)/sweepflow run include/experiments/quickstart.yaml
	@$(BIN)/sweepflow report quickstart

demo-search: install
	SWEEPFLOW_GPUS=$${SWEEPFLOW_GPUS:-virtual:4} $(BIN)/sweepflow run include/experiments/search.yaml $(ARGS)
	@$(BIN)/sweepflow report search

demo-serve: install-finetune
	$(BIN)/sweepflow run include/experiments/serve.yaml $(ARGS)
	@$(BIN)/sweepflow report serve

demo-finetune: install-finetune
	$(BIN)/sweepflow run include/experiments/finetune.yaml $(ARGS)
	@$(BIN)/sweepflow logs finetune summary

up down: install
	@$(BIN)/sweepflow $@

test: .venv/.dev
	$(BIN)/python -m pytest -n 4 --dist loadfile --no-loadscope-reorder -m 'not extended' $(ARGS)

test-all: .venv/.dev
	$(BIN)/python -m pytest -n 4 --dist loadfile --no-loadscope-reorder $(ARGS)

test-quick: .venv/.dev
	$(BIN)/python -m pytest -n 3 --dist loadfile -m 'not airflow and not slow' $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The pins go with it, since a wheel can only name ranges.
wheel: install
	$(UV) build --quiet --wheel --python $(BIN)/python
	cp requirements-cluster.txt dist/constraints.txt

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

COMPILE := $(UV) pip compile --quiet --universal --python-version 3.11 --no-annotate \
	--exclude-newer $(PINS_AS_OF) --custom-compile-command "make pins"
# The package accepts Airflow's patch releases. The pins stay at the one that is tested.
AIRFLOW := 3.3.2
pins:
	@# The largest set first: Beaker's client holds protobuf back, and one set of versions must serve all.
	echo apache-airflow==$(AIRFLOW) | \
		$(COMPILE) pyproject.toml --extra quickstart --extra workers --extra beaker -c - -o requirements-cluster.txt
	$(COMPILE) pyproject.toml --extra quickstart -c requirements-cluster.txt -o requirements.txt
	$(COMPILE) --group dev -c requirements-cluster.txt -o requirements-dev.txt
	$(COMPILE) pyproject.toml --extra finetune -c requirements.txt -o requirements-finetune.txt
	$(COMPILE) --group frameworks -c requirements-finetune.txt -c requirements-cluster.txt -o requirements-frameworks.txt
