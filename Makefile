# Tenon's front door. On Debian and Ubuntu each target installs the system packages that it lacks.
#
#   make          the library and the examples, in build/release
#   make demo     trains a convolutional network on Fashion-MNIST; DATA=folder names your own copy
#   make chat     answers PROMPT with SmolLM2; `make generate` continues it with GPT-2. MODEL=owner/name
#                 chooses another from Hugging Face. `make models` only downloads the examples' models
#   make classify PICTURE=file.jpg   names its subject with ResNet-18
#   make finetune TEXT=file.txt      trains GPT-2 on it, into build/finetuned; ARGS='--lora 8' for LoRA
#   make install  the libraries, the headers and the `tenon` command, under PREFIX or /usr/local
#   make wheel    a Python wheel that carries its own libraries, in dist
#   make test     the C tests, then the Python tests; ARGS='-k matmul' goes to pytest
#   make bench    times Tenon beside its peers; ARGS='--help' lists the choices
#   make test-sanitizers  the C tests under AddressSanitizer and UBSan
#   make test-threads   the tests with threads, under ThreadSanitizer
#   make test-misuse    a long run of random calls of the whole API; SEED=n and ROUNDS=n choose them
#   make coverage       the share of the lines of src/ that the tests run
#   make test-install   installs by every route, and trains the demo from each
#   make test-small     the C tests on the small build
#   make test-arm       the C tests, built for AArch64 and run under qemu-user
#   make test-gpu   the tests on DEVICE, with the NumPy, pytest and pytest-xdist that PYTHON has
#   make bench-gpu  the training steps on a GPU, beside the PyTorch and JAX that PYTHON has
#   make bench-llm  SmolLM2 beside llama.cpp, which must be on the path
#   make bench-resnet  ResNet-18 beside PyTorch and ONNX Runtime
#   make reference  the C reference, build/reference.html, from the headers
#   make lint     formatting, static analysis, types and the include order
#   make format   rewrites the C and Python sources in the project's style
#   make clean
#
# PYTHON=interpreter chooses the Python to build for. Its packages, such as PyTorch, are used but
# never changed: the tools go into a virtual environment under build/. TENON_OWN_PACKAGES=1 installs no
# system packages, for those who have the libraries elsewhere.

PYTHON ?= python3
BUILD ?= build/release
CMAKE_FLAGS ?=
PREFIX ?= /usr/local
DEVICE ?= cuda
DATA ?=
ARGS ?=

LIBRARIES := libc6-dev libopenblas-dev libsleef-dev libjansson-dev libstb-dev libzip-dev zlib1g-dev \
             libpcre2-dev
TEST_LIBRARIES := libcmocka-dev librandom123-dev
BUILD_TOOLS := cmake ninja-build pkg-config
LIBRARY_PACKAGES := gcc $(BUILD_TOOLS) $(LIBRARIES)
TEST_PACKAGES := $(TEST_LIBRARIES) locales python3
PYTHON_PACKAGES := python3-dev python3-venv
LINT_PACKAGES := clang-format clang-tidy
DEBIAN_DATA := /usr/share/datasets/fashion-mnist
# Not every shell expands the ~ of DATA=~/folder.
expand = $(if $(filter ~/%,$(firstword $(1))),$(subst ~/,$(HOME)/,$(1)),$(1))
DATA_FOLDER = $(or $(call expand,$(DATA)),$(DEBIAN_DATA))

VENV := $(CURDIR)/build/venv
TOOLS := $(VENV)/bin/python
C_FILES = $(shell find include src command python examples bench tests -name '*.[ch]' -o -name '*.cl')
CONFIGURE = cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING $(CMAKE_FLAGS)
# The benchmark passes its peers' values around, and those are Any.
CHECK_BENCH = MYPYPATH=$(BUILD)/python $(TOOLS) -m mypy --no-warn-return-any --allow-subclassing-any
CTEST = ctest --test-dir $(BUILD) --output-on-failure --no-tests=error --parallel $$(nproc)

.PHONY: install wheel test-install test-small test-arm
.PHONY: test-sanitizers test-threads test-misuse coverage
.PHONY: all demo test bench test-gpu bench-gpu for-gpu lint format clean venv everything
.PHONY: generate chat models bench-llm
.PHONY: classify finetune resnet bench-resnet reference
.NOTPARALLEL:

all:
	@scripts/install-packages $(LIBRARY_PACKAGES)
	$(CONFIGURE) -DTENON_TESTS=OFF -DTENON_PYTHON=OFF
	cmake --build $(BUILD)

# Under sudo the checkout's owner builds, or that user could never build here again.
IS_ROOT = $(filter 0,$(shell id -u))
AS_OWNER = $(if $(and $(IS_ROOT),$(filter $(SUDO_USER),$(shell stat -c %U .))),runuser -u $(SUDO_USER) --)

install:
	@scripts/install-packages $(LIBRARY_PACKAGES)
	@$(AS_OWNER) $(MAKE) --no-print-directory all
	cmake --install $(BUILD) --prefix "$(call expand,$(PREFIX))"
	@chown --reference=$(BUILD) $(BUILD)/install_manifest.txt
	$(if $(DESTDIR),,$(if $(IS_ROOT),PATH=$$PATH:/sbin ldconfig))

wheel:
	@scripts/install-packages $(LIBRARY_PACKAGES) $(PYTHON_PACKAGES)
	@scripts/make-venv "$(PYTHON)" build/wheel-tools scripts/wheel-requirements.txt
	build/wheel-tools/bin/python scripts/make_wheel.py dist $(ARGS)

# Packages come first and together, so that sudo asks once, before the wait.
demo:
	@scripts/install-packages $(LIBRARY_PACKAGES) $(if $(DATA),,dataset-fashion-mnist)
	@$(MAKE) --no-print-directory all
	@mkdir -p build/demo
	$(BUILD)/examples/fashion_mnist $(ARGS) "$(DATA_FOLDER)" build/demo

GPT2 := openai-community/gpt2
SMOLLM := HuggingFaceTB/SmolLM2-135M-Instruct
download = scripts/download-model $(1) build/models/$(1) $(2)

generate: MODEL ?= $(GPT2)
generate: PROMPT ?= Once upon a time,
chat: MODEL ?= $(SMOLLM)
chat: PROMPT ?= Why is the sky blue?
generate chat: export TENON_PROMPT = $(value PROMPT)
generate chat:
	@scripts/install-packages $(LIBRARY_PACKAGES) curl
	@$(MAKE) --no-print-directory all
	@$(call download,$(MODEL))
	$(BUILD)/examples/generate $(if $(filter chat,$@),--chat) $(ARGS) -- build/models/$(MODEL) "$$TENON_PROMPT"

models: resnet
	@scripts/install-packages curl
	@$(call download,$(GPT2))
	@$(call download,$(SMOLLM))

bench-llm: everything models
	$(TOOLS) bench/language.py --build $(BUILD) $(ARGS) build/models/$(SMOLLM)

finetune: MODEL ?= $(GPT2)
finetune: OUTPUT ?= build/finetuned
finetune:
	@$(if $(TEXT),,$(error name a text file: make finetune TEXT=file.txt))
	@scripts/install-packages $(LIBRARY_PACKAGES) curl
	@$(MAKE) --no-print-directory all
	@$(call download,$(MODEL))
	$(BUILD)/examples/finetune $(ARGS) -- build/models/$(MODEL) "$(call expand,$(TEXT))" "$(call expand,$(OUTPUT))"

RESNET := timm/resnet18.a1_in1k
LABELS := microsoft/resnet-50

classify:
	@$(if $(PICTURE),,$(error name a picture: make classify PICTURE=file.jpg))
	@$(MAKE) --no-print-directory all resnet
	$(BUILD)/examples/classify build/models/$(RESNET) "$(call expand,$(PICTURE))"

# timm's folder does not name the ImageNet classes. Another model's settings do.
resnet:
	@scripts/install-packages curl
	@$(call download,$(RESNET))
	@$(call download,$(LABELS),config.json)
	@cp build/models/$(LABELS)/config.json build/models/$(RESNET)/labels.json

bench-resnet: everything resnet
	@scripts/install-packages g++ # for torch.compile
	$(TOOLS) -m pip install --quiet onnx onnxruntime
	$(TOOLS) bench/resnet.py --build $(BUILD) $(ARGS) build/models/$(RESNET)

test: everything
	$(CTEST)
	PYTHONPATH=$(abspath $(BUILD))/python $(TOOLS) -m pytest $(ARGS)

test-install:
	@scripts/install-packages $(LIBRARY_PACKAGES) $(PYTHON_PACKAGES) g++ git ccache dataset-fashion-mnist
	PYTHON="$(PYTHON)" CMAKE_FLAGS="$(CMAKE_FLAGS)" tests/install/run $(ARGS)

SANITIZED = scripts/install-packages $(LIBRARY_PACKAGES) $(TEST_PACKAGES) clang libclang-rt-dev && \
    $(CONFIGURE) -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_C_FLAGS='-O1 -gline-tables-only'

test-sanitizers test-misuse: BUILD = build/sanitize
test-sanitizers test-misuse: export UBSAN_OPTIONS = print_stacktrace=1
test-sanitizers:
	$(SANITIZED) -DTENON_SANITIZE=address,undefined
	cmake --build $(BUILD)
	$(CTEST) $(ARGS)

test-misuse: SEED ?= 2
test-misuse: ROUNDS ?= 500
test-misuse:
	$(SANITIZED) -DTENON_SANITIZE=address,undefined
	cmake --build $(BUILD) --target test_api_misuse
	TENON_TEST_SEED=$(SEED) TENON_TEST_ROUNDS=$(ROUNDS) $(BUILD)/tests/c/test_api_misuse

test-threads: BUILD = build/threads
test-threads:
	$(SANITIZED) -DTENON_SANITIZE=thread
	cmake --build $(BUILD) --target test_concurrency test_threads test_autograd serve
	$(CTEST) --tests-regex '^(test_(concurrency|threads|autograd)|example_serve)$$'

coverage: BUILD = build/coverage
coverage: override CMAKE_FLAGS += -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS='-O1 --coverage'
coverage: export PYTHONPATH = $(abspath $(BUILD))/python
coverage: export TENON_TEST_STEPS = 3000
coverage:
	@scripts/install-packages pocl-opencl-icd libclblast-dev libopenmpi-dev openmpi-bin
	@$(MAKE) --no-print-directory everything BUILD=$(BUILD) CMAKE_FLAGS="$(CMAKE_FLAGS)"
	find $(BUILD) -name '*.gcda' -delete
	for isa in sse2 avx2 avx512; do TENON_ISA=$$isa $(CTEST) || exit; done
	$(TOOLS) -m pytest --numprocesses auto
	POCL_WORK_GROUP_SPECIALIZATION=0 $(TOOLS) -m pytest --numprocesses auto --device=opencl
	$(TOOLS) scripts/coverage.py $(BUILD)

test-small: BUILD = build/small
test-small:
	@scripts/install-packages $(LIBRARY_PACKAGES) $(TEST_PACKAGES)
	$(CONFIGURE) -DTENON_SMALL=ON -DTENON_PROGRAMS=OFF
	cmake --build $(BUILD)
	$(CTEST)

SYSROOT := $(CURDIR)/build/arm64-sysroot

test-arm: BUILD = build/arm64
test-arm:
	@scripts/install-packages $(BUILD_TOOLS) gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user python3
	@scripts/make-sysroot arm64 $(SYSROOT) $(LIBRARIES) $(TEST_LIBRARIES)
	$(CONFIGURE) --no-warn-unused-cli --toolchain cmake/aarch64.cmake -DCMAKE_SYSROOT=$(SYSROOT) \
	    -DTENON_PROGRAMS=OFF
	cmake --build $(BUILD)
	$(CTEST) $(ARGS)

bench: everything
	@scripts/install-packages g++ # for torch.compile
	$(TOOLS) bench/run.py --build $(BUILD) $(ARGS)

# These two need no network once the system's packages are there.
test-gpu: for-gpu
	$(CTEST)
	PYTHONPATH=$(abspath $(BUILD))/python $(PYTHON) -m pytest --device=$(DEVICE) \
	    --numprocesses auto --maxprocesses 12 $(ARGS)

bench-gpu: for-gpu
	$(PYTHON) bench/run.py --build $(BUILD) --device $(DEVICE) $(ARGS)

for-gpu:
	@scripts/install-packages $(LIBRARY_PACKAGES) $(TEST_PACKAGES)
	$(CONFIGURE) -DTENON_TESTS=ON -DTENON_PYTHON=ON -UPython_* -U_Python_* \
	    -DPython_EXECUTABLE=$$(command -v $(PYTHON))
	cmake --build $(BUILD)

lint: everything
	@scripts/install-packages $(LINT_PACKAGES)
	@clang-format --dry-run --Werror $(C_FILES)
	$(TOOLS) scripts/check_includes.py
	$(TOOLS) -m ruff format --check
	$(TOOLS) -m ruff check
	$(TOOLS) -m mypy $(BUILD)/python/tenon python/generate scripts examples
	$(CHECK_BENCH) bench/*.py
	$(CHECK_BENCH) bench/sweep
	$(TOOLS) scripts/tidy.py $(BUILD)

format: venv
	@scripts/install-packages clang-format
	@clang-format -i $(C_FILES)
	$(TOOLS) -m ruff check --quiet --select I --fix
	$(TOOLS) -m ruff format

reference:
	@scripts/install-packages python3
	@mkdir -p build
	$(PYTHON) scripts/reference.py build/reference.html

clean:
	rm -rf build dist

venv:
	@scripts/install-packages $(PYTHON_PACKAGES)
	@scripts/make-venv "$(PYTHON)" $(VENV)

# The library, its programs, its C tests and the Python package.
everything:
	@scripts/install-packages $(LIBRARY_PACKAGES) $(TEST_PACKAGES) $(PYTHON_PACKAGES)
	@$(MAKE) --no-print-directory venv
	$(CONFIGURE) -DTENON_TESTS=ON -DTENON_PYTHON=ON -UPython_* -U_Python_* -DPython_EXECUTABLE=$(TOOLS)
	cmake --build $(BUILD)
