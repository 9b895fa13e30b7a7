VENV ?= .venv
BIN := $(VENV)/bin
# Passed through the environment, so that quotes and spaces in a path stay text.
export DATA

.PHONY: env run test test-long test-fast lint bench gpu-check docs lock

env: $(VENV)/.installed

$(VENV)/.installed: setup.py requirements/older.txt requirements/current.txt
	scripts/make_env.sh $(VENV)

run: env
	@$(BIN)/showtell run $(if $(DATA),--data "$$DATA") $(ARGS)

# tests/conftest.py puts the slowest files first.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test: env
	$(PYTEST) -m "not long" $(ARGS)

test-long: env
	$(PYTEST) -m long $(ARGS)

# What needs no pipeline run, no trained model and no published weights.
FAST := tests/captions tests/components tests/test_docs.py tests/test_reference.py \
	tests/pipeline/config tests/showtell/test_cli.py tests/trainer/data tests/trainer/decoding
test-fast: env
	$(PYTEST) -m "not long" $(FAST) $(ARGS)

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: env
	$(BIN)/python -m benchmarks.speed $(ARGS)

gpu-check: env
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

docs: env
	$(BIN)/python -m scripts.write_reference

# Needs uv. Without a header, a lock file records no index address.
COMPILE := uv pip compile --quiet --no-header --no-annotate setup.py --extra dev
lock:
	$(COMPILE) --python-version 3.10 --output-file requirements/older.txt
	$(COMPILE) --python-version 3.11 --python-platform x86_64-manylinux_2_39 \
		--output-file requirements/current.txt
	for name in onnx serve; do \
		uv pip compile --quiet --no-header --no-annotate --universal --python-version 3.10 \
			requirements/$$name.in --output-file requirements/$$name.txt; \
	done
