PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo bytecode test test-large test-long test-wheel soak lint fuzz operator-samples code-diff bench bench-growth bench-decoder bench-search bench-learning bench-models bench-model-job bench-torch bench-lengths bench-start calibrate collect train gpu-check gpu-pack gpu-python

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

# The tests start hundreds of processes, which should not each compile the package.
bytecode: $(INSTALLED)
	$(BIN)/python -m compileall -q metasched migrations server

# For one process, as a debugger needs: make test ARGS=-n0
PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal
test: bytecode
	$(PYTEST) -m "not large and not long and not soak" -rfEs $(ARGS)

test-large: bytecode
	$(PYTEST) -m large $(ARGS)

test-long: bytecode
	$(PYTEST) -m long $(ARGS)

soak: bytecode
	$(BIN)/python -m pytest -m soak -o faulthandler_timeout=0 $(ARGS)

# On any supported Python: make test-wheel PYTHON=python3.13
test-wheel: $(INSTALLED)
	PYTHON=$(PYTHON) $(BIN)/python tests/check_wheel.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For the fuzzer's options: make fuzz ARGS=--help
fuzz: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python tests/fuzz/run.py $(ARGS)

# All of PyTorch's own samples, through torch.compile: make operator-samples ARGS=--help
operator-samples: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python tests/pytorch/operator_samples.py $(ARGS)

# What the working tree changes in generated code. For other commits: make code-diff ARGS=--help
code-diff: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python tests/code_diff/run.py $(ARGS)

# For the options and the workloads' names: make bench ARGS=--help
# The peers take gigabytes, so they have an environment of their own.
PEERS := .venv-bench
ON_PEERS = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(PEERS)/bin/python
bench: $(PEERS)/.installed
	$(ON_PEERS) benchmarks/bench.py $(ARGS)

bench-growth: $(INSTALLED)
	$(BIN)/python benchmarks/growth.py $(ARGS)

bench-decoder: $(PEERS)/.installed
	$(ON_PEERS) benchmarks/decoder.py $(ARGS)

bench-search: $(PEERS)/.installed
	$(ON_PEERS) benchmarks/searching.py $(ARGS)

bench-learning: $(PEERS)/.installed
	$(ON_PEERS) benchmarks/learning.py $(ARGS)

bench-models: $(PEERS)/.installed
	$(ON_PEERS) benchmarks/models.py $(ARGS)

bench-model-job: $(PEERS)/.installed
	$(ON_PEERS) benchmarks/model_job.py $(ARGS)

bench-torch: $(PEERS)/.installed
	$(ON_PEERS) benchmarks/torch_compile.py $(ARGS)

bench-lengths: $(PEERS)/.installed
	$(ON_PEERS) benchmarks/lengths.py $(ARGS)

bench-start: $(PEERS)/.installed
	$(ON_PEERS) benchmarks/start.py $(ARGS)

# The costs behind the estimate, as this machine has them: make calibrate ARGS=--help
calibrate: $(INSTALLED)
	$(BIN)/python benchmarks/calibrate.py $(ARGS)

# A new part of the cost model's data set, on an idle machine: make collect ARGS=--help
collect: $(INSTALLED)
	PYTHONPATH=benchmarks $(BIN)/python training/collect.py $(ARGS)

# The model that ships, and its scores.
train: $(INSTALLED)
	$(BIN)/python training/train.py $(ARGS)

# OpenVINO comes without its dependencies, since the only one besides NumPy sends telemetry.
$(PEERS)/.installed: pyproject.toml constraints.txt
	test -x $(PEERS)/bin/pip || $(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[bench]"
	$(PEERS)/bin/python -m pip install --quiet --no-deps openvino==2026.5.1
	touch $@

# Each part takes under 8 minutes: make gpu-check PARTS="tests large"
# GPU_PYTHON names an interpreter that has PyTorch, pytest, and what `gpu-pack` did not bring.
GPU_PYTHON ?= $(BIN)/python
IN_OUR_VENV := $(filter $(BIN)/python,$(GPU_PYTHON))
CARRIED := $(if $(IN_OUR_VENV),,$(if $(wildcard .gpu-wheels),--wheels))
gpu-check: $(if $(IN_OUR_VENV),gpu-python)
	$(GPU_PYTHON) tests/check_gpu.py $(CARRIED) $(PARTS) $(ARGS)

# For a GPU machine that has no network. For the options: make gpu-pack ARGS=--help
gpu-pack:
	$(PYTHON) tests/pack_for_gpu.py $(ARGS)

# PyTorch's build for CUDA takes gigabytes, so it is fetched only where there is a GPU.
gpu-python: $(INSTALLED)
	@$(BIN)/python -c 'import sys, metasched; sys.tracebacklimit = 0; metasched.Target("cuda")'
	$(BIN)/python -m pip install --quiet --constraint constraints.txt torch --editable ".[cuda]"

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev,cuda]"
	touch $@
