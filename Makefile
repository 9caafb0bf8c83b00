PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-large lint fuzz

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

test: $(INSTALLED)
	$(BIN)/python -m pytest -m "not large" $(ARGS)

test-large: $(INSTALLED)
	$(BIN)/python -m pytest -m large $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For the fuzzer's options: make fuzz ARGS=--help
fuzz: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python tests/fuzz/run.py $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev,cuda]"
	touch $@
