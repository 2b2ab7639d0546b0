# Compiles the Tenstorrent kernels and runs their small tests on wolfpine. The others run too if
# ONCHIP_TEST_TTSIM_WORMHOLE or ONCHIP_TEST_TTSIM_BLACKHOLE names ttsim's library. Needs micromamba.
.PHONY: test-tenstorrent

METALIUM := build/metalium
WOLFPINE := build/wolfpine

$(WOLFPINE)/ready: tools/tenstorrent-tests.mk
	$(PYTHON) -m venv $(WOLFPINE)
	$(WOLFPINE)/bin/pip install --quiet wolfpine==2.2
	touch $@

test-tenstorrent: build $(WOLFPINE)/ready
	tools/install-metalium $(METALIUM)
	$(TIDY) -p $(METALIUM)/build '/src/tenstorrent/runner/'
	ONCHIP_METALIUM=$(abspath $(METALIUM)) PATH=$(abspath $(WOLFPINE))/bin:$$PATH \
	  $(VENV)/bin/python -m pytest -k tenstorrent
