# The suite on each instruction set, under sanitizers and on Arm. TESTS narrows the Python part.
.PHONY: test-targets test-asan test-neon fuzz

# The C++ tests take every target by themselves. onchip lists them when it refuses a name,
# the best first. $(3) is a pattern for those to leave out.
EACH_TARGET = set -e; targets=$$(ONCHIP_CPU_TARGET=none PYTHONPATH=$(1) $(2) -m onchip check \
  --device cpu 2>&1 | sed -n 's/.*choose from:$(3)/ /p'); test -n "$$targets"; \
  for target in $$targets; do echo "== $$target"; \
  ONCHIP_CPU_TARGET=$$target $(2) -m pytest -q -r fE -o pythonpath=$(1) \
  -k 'not tenstorrent' $(TESTS); done

# A build in folder $(1), with options $(2), and a copy of the package around its extension.
define BUILD_APART
cmake -S . -B $(1) -G Ninja -DONCHIP_DEVELOP=ON -DONCHIP_CUDA=OFF \
  -DONCHIP_PACKAGE_DIR=$(abspath $(1))/python/onchip $(2)
cmake --build $(1) --target host_tests fuzz_tests _core
find python -name '*.py' -exec cp --parents {} $(1) \;
ctest --test-dir $(1) --verbose
endef

# make test takes the best.
test-targets: build
	$(call EACH_TARGET,python,python, [^ ]*)

# Python is not instrumented, so the runtime is preloaded, and with it the library whose exceptions
# it intercepts. Python leaks on purpose.
SANITIZERS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
PRELOADED = $(foreach name,libasan.so libstdc++.so,$(shell $(CXX) -print-file-name=$(name)))

test-asan: $(VENV)/ready
	$(call BUILD_APART,build/asan,-DPython_EXECUTABLE=$(abspath $(VENV))/bin/python \
	  -DCMAKE_BUILD_TYPE=Sanitize -DCMAKE_CXX_FLAGS='-O1 -g1 $(SANITIZERS)')
	$(call EACH_TARGET,build/asan/python,env LD_PRELOAD='$(PRELOADED)' ASAN_OPTIONS=detect_leaks=0 python)

FUZZ := build/fuzz
FUZZ_SECONDS ?= 600
# The inputs are small choices, so tracing comparisons would only cost time.
COVERAGE := -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp

fuzz: $(VENV)/ready
	tools/install-system-packages clang-22 libclang-rt-22-dev
	cmake -S . -B $(FUZZ) -G Ninja -DONCHIP_DEVELOP=ON -DONCHIP_STRICT=OFF -DONCHIP_CUDA=OFF \
	  -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python -DCMAKE_CXX_COMPILER=clang++-22 \
	  -DCMAKE_BUILD_TYPE=Sanitize -DCMAKE_CXX_FLAGS='-O1 -g1 -w $(SANITIZERS) $(COVERAGE)'
	cmake --build $(FUZZ) --target fuzzer
	mkdir -p $(FUZZ)/corpus
	cd $(FUZZ) && tests/cpp/fuzzer -max_total_time=$(FUZZ_SECONDS) -max_len=512 -len_control=0 \
	  -timeout=20 corpus

ARM_ROOT := build/neon/root

$(ARM_ROOT)/ready: tools/make-arm-root | $(VENV)/ready
	tools/install-system-packages g++-aarch64-linux-gnu qemu-user
	tools/make-arm-root $(ARM_ROOT)
	touch $@

# The other tests time, install or inspect programs, which says nothing under emulation.
test-neon: TESTS = $(patsubst %,tests/python/test_%.py,attention cpu formats linear linear_faults quantize scores weight)
test-neon: $(ARM_ROOT)/ready
	$(call BUILD_APART,build/neon,--toolchain cmake/aarch64.cmake \
	  -DONCHIP_ARM_ROOT=$(abspath $(ARM_ROOT)))
	$(call EACH_TARGET,build/neon/python,$(abspath $(ARM_ROOT))/python)
