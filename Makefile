# make demo: install onchip and run it.  make test: every test and linter.
PYTHON ?= python3
VENV := .venv
BUILD := build/develop
DEMO := build/demo
DEMO_MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
export PATH := $(abspath $(VENV))/bin:$(PATH)

# Earlier versions also search the system's headers, which takes several times as long.
TIDY := run-clang-tidy-22 -quiet
NATIVE := $(shell find bench examples include src tests -regex '.*\.\(c\|cpp\|cu\|cuh\|h\)')

.PHONY: demo test build unit sanitize lint format wheel clean

# PyTorch is needed only to allocate on a GPU. The hub may be out of reach where PyPI is not.
demo:
	-tools/install-system-packages libhwy-dev
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/pip install --quiet --config-settings=build-dir=$(DEMO)/cmake \
	  ".$$(nvidia-smi -L >/dev/null 2>&1 && echo '[torch]')"
	$(DEMO)/bin/onchip check
	$(DEMO)/bin/onchip bench linear
	if $(DEMO)/bin/onchip inspect $(DEMO_MODEL) >/dev/null; \
	then $(DEMO)/bin/onchip generate $(DEMO_MODEL) "What is a CPU cache?" --max-new-tokens 64; \
	else echo "No text is generated without the model; DEMO_MODEL=FOLDER names a local one."; fi

# pytest takes longest, so with several jobs it must start first.
test: unit lint

$(VENV)/ready: pyproject.toml tools/install-system-packages
	tools/install-system-packages
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet "pip>=25.1"
	$(VENV)/bin/pip install --quiet --group dev
	touch $@

build: $(VENV)/ready
	cmake -S . -B $(BUILD) -G Ninja -DONCHIP_DEVELOP=ON -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python
	cmake --build $(BUILD)

# After build and with its flags, so that a compiler cache already holds every object.
wheel: build
	rm -rf dist
	python -m build --wheel --no-isolation -Cbuild-dir=build/wheel -Ccmake.define.ONCHIP_STRICT=ON

# Were the wheel a prerequisite, another job would take pytest's turn.
unit: build
	$(MAKE) --assume-old=build wheel
	ctest --test-dir $(BUILD) --verbose
	ONCHIP_BUILD_DIR=$(abspath $(BUILD)) python -m pytest
	if nvidia-smi -L >/dev/null 2>&1; then ONCHIP_CUDA_TARGET=portable python -m pytest \
	  tests/python/test_errors.py tests/python/test_linear*.py tests/python/test_runtime.py \
	  tests/python/test_scores*.py; fi

# Needs a GPU. The last two tools are too slow for whole-device grids, synccheck cannot follow a
# cluster of more than 8 blocks, and all three keep kernels from overlapping as Settled and LateWrite need.
sanitize: build
	compute-sanitizer --error-exitcode 1 $(BUILD)/tests/cpp/gpu_tests --gtest_filter='-Settled.*:LateWrite.*'
	compute-sanitizer --error-exitcode 1 --tool synccheck $(BUILD)/tests/cpp/gpu_tests \
	  --gtest_filter='-Settled.*:LateWrite.*:*WholeDevice*'
	compute-sanitizer --error-exitcode 1 --tool racecheck $(BUILD)/tests/cpp/gpu_tests \
	  --gtest_filter='-Settled.*:LateWrite.*:*WholeDevice*'

# clang-tidy reads host code only.
lint: build
	clang-format --dry-run --Werror $(NATIVE)
	ruff check
	ruff format --check
	mypy
	PYTHONPATH=python lint-imports --no-cache
	$(TIDY) -p $(BUILD) '^$(CURDIR)/(bench|examples|src|tests)/.*\.(c|cpp)$$'

format: $(VENV)/ready
	clang-format -i $(NATIVE)
	ruff check --fix-only
	ruff format

clean:
	rm -rf build dist python/onchip/*.so

include tools/cpu-tests.mk tools/tenstorrent-tests.mk tools/vllm-tests.mk
