# Each target sets up .venv first. PYTHON must be 3.15 or later.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadgroup

.PHONY: demo serve test typecheck pytest test-quick test-gpu lint format constraints

demo: .venv/installed
	$(BIN)/gentk train slate
	$(BIN)/gentk sample slate --slots

serve: .venv/installed
	$(BIN)/gentk serve

# mypy uses one core, so it runs beside pytest.
test: lint
	$(MAKE) --no-print-directory --jobs 2 typecheck pytest

typecheck: .venv/installed
	$(BIN)/mypy

pytest: .venv/installed
	$(PYTEST)

test-quick: lint
	$(PYTEST) -m "not slow"

test-gpu: .venv/installed
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'no CUDA device'"
	$(BIN)/pytest -q -n auto --maxprocesses 8 tests/gpu
	$(BIN)/python benchmarks/gpu.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache

format: .venv/installed
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/python docs/write_commands.py
	$(BIN)/python docs/write_reference.py

# Upgrade every package to its latest release, and pin the result.
constraints:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	$(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip \
		| sed 's/+.*//' > constraints.txt
	touch .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
