# Every target sets up what it needs in .venv. It takes Python 3.11 or later and a C compiler.
PYTHON ?= python3
BIN := .venv/bin
HUB := .venv-hub/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# A process for each core, each on one thread: the tests' networks are too small to gain from more.
WORKERS ?= auto
SPREAD := --numprocesses $(WORKERS) --maxprocesses 8 --dist worksteal
PARALLEL := OMP_NUM_THREADS=1 $(BIN)/pytest $(SPREAD)
FUZZ_SECONDS ?= 60
CORE_FILES := $(shell find csrc -name '*.[ch]' -not -path 'csrc/device/*' -not -path 'csrc/web/*' -not -path 'csrc/kernels/wasm/*')
C_FILES := $(shell find csrc tests examples benchmarks -name '*.[ch]' -o -name '*.cpp')

.PHONY: demo docs test test-slow test-benchmarks test-native test-web test-windows test-install test-hub test-gpu test-peers test-llama-cpp test-docs sweep fuzz lint lint-workflows format setup

demo: .venv/built
	$(BIN)/tritlab train digits

test: setup
	$(PARALLEL)

# Whole training runs, and the rest of the random cases that `make test` samples.
test-slow: setup
	$(PARALLEL) -m slow

test-benchmarks: setup
	$(PARALLEL) -m benchmarks tests/test_benchmarks.py

# The manual as a site, in build/site.
docs: setup
	$(BIN)/mkdocs build

# The C core and the C export under sanitisers and emulators. .ci/run lists the Debian packages that this needs.
test-native: setup
	$(PARALLEL) --dist loadfile -m native

# The web export in Node and in headless Chromium.
test-web: setup
	$(BIN)/pytest -m web tests/web

# A cross-build by MinGW-w64, under Wine. The Python side's tests need micromamba, and skip without it.
test-windows: setup
	$(BIN)/pytest -m windows tests/windows

# The wheels, the source archive and the git URL, each installed outside the checkout.
test-install: setup
	$(BIN)/pytest -m install tests/install

# Networks of torchvision and timm, and pretrained ones that it downloads from the Hugging Face hub.
test-hub: .venv-hub/built
	OMP_NUM_THREADS=1 $(HUB)/pytest $(SPREAD) --maxprocesses 2 -m hub tests/lower/test_model_zoo.py tests/lower/test_pretrained.py \
		tests/compression/test_hub.py tests/test_benchmarks.py

# Training on a CUDA device. Without one it skips, and says why.
test-gpu: setup
	$(BIN)/pytest -m gpu tests/gpu

# hls4ml's C simulation, and training under accelerate and Lightning. It needs g++, and .ci/run leaves it out.
test-peers: setup .venv/peers
	$(PARALLEL) -m peers tests/peers

# Converted GGUF files against llama.cpp, which pip builds for this processor. It needs g++, and .ci/run leaves it out.
test-llama-cpp: setup
	@$(PIP) llama-cpp-python
	$(BIN)/pytest -m llama_cpp tests/peers/test_llama_cpp.py tests/test_benchmarks.py

# The smallest model of every family of torchvision and timm. It takes hours.
sweep: .venv-hub/built
	$(HUB)/python benchmarks/model_zoo.py

# The site, and the examples in the README and the manual.
test-docs: setup
	$(PARALLEL) -m docs tests/test_docs.py

# Every fuzzing target in turn, for FUZZ_SECONDS each.
fuzz: setup
	cd tests && for target in $$(../$(BIN)/python -c 'import fuzz.targets; print(*fuzz.targets.TARGETS)'); do \
		../$(BIN)/python -m fuzz $$target -max_total_time=$(FUZZ_SECONDS) || exit 1; done

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)

# It takes actionlint from conda-forge.
lint-workflows:
	@test -d build/actionlint || micromamba create --quiet --yes --prefix $(CURDIR)/build/actionlint -c conda-forge actionlint
	build/actionlint/bin/actionlint .github/workflows/*.yml

format: setup
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(C_FILES)

setup: .venv/built .venv/extras

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/tools: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing torch and the build tools"
	@$(PIP) torch scikit-build-core cmake ninja
	@touch $@

# An editable install, whose C is built again when it changes.
EDITABLE := PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP) --no-build-isolation --config-settings build-dir=build/editable --editable

.venv/built: .venv/tools CMakeLists.txt csrc/CMakeLists.txt $(CORE_FILES)
	@echo "Building tritlab"
	@$(EDITABLE) .
	@touch $@

.venv/extras: .venv/tools | .venv/built
	@echo "Installing the test tools and the peers"
	@$(EDITABLE) '.[dev]'
	@touch $@

.venv/peers: .venv/extras
	@echo "Installing hls4ml"
	@$(EDITABLE) '.[peers]'
	@touch $@

# torchvision is built for one release of torch, so it has an environment of its own, which also tests a second torch.
.venv-hub/tools: pyproject.toml constraints-hub.txt
	@echo "Installing torchvision and timm"
	@$(PYTHON) -m venv .venv-hub
	@$(HUB)/python -m pip install --quiet --constraint constraints-hub.txt torch torchvision timm transformers \
		onnx onnxruntime pytest pytest-xdist scikit-build-core cmake ninja
	@touch $@

.venv-hub/built: .venv-hub/tools CMakeLists.txt csrc/CMakeLists.txt $(CORE_FILES)
	@PATH="$(CURDIR)/$(HUB):$$PATH" $(HUB)/python -m pip install --quiet --constraint constraints-hub.txt \
		--no-build-isolation --config-settings build-dir=build/hub --editable .
	@touch $@
