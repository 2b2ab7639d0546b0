# The wheel's plugin under vLLM's official package, in an environment of its own (10 GB). No GPU.
.PHONY: test-vllm

VLLM_VERSION ?= 0.36.0
VLLM_VENV ?= build/vllm-$(VLLM_VERSION)
VLLM_WHEEL ?= dist/onchip-*.whl
ONCHIP_TEST_PRODUCED ?= build/produced
VLLM_INSTALL = $(VENV)/bin/uv pip install --quiet --python $(VLLM_VENV)/bin/python

test-vllm: wheel
	test -d $(ONCHIP_TEST_PRODUCED) || \
	  PYTHONPATH=python $(VENV)/bin/python tests/python/produce.py $(ONCHIP_TEST_PRODUCED)
	$(VENV)/bin/uv venv --quiet --allow-existing --python $(VENV)/bin/python $(VLLM_VENV)
	$(VLLM_INSTALL) --reinstall-package onchip $(VLLM_WHEEL) vllm==$(VLLM_VERSION) pytest pytest-timeout
	ONCHIP_TEST_PRODUCED=$(ONCHIP_TEST_PRODUCED) $(VLLM_VENV)/bin/python -m pytest tests/vllm \
	  -o pythonpath=tests/python
