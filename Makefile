# Each target installs what it needs into .venv, once.
PYTHON ?= python3
BIN := .venv/bin
# The version that CI runs; the package accepts a range. For a GPU, pick a build that suits your driver.
CUDA ?= 13
ifeq ($(CUDA),12)
# 2.13 needs toolkit 13, beside which CuPy for CUDA 12 does not install.
TORCH ?= torch==2.9.1
endif
TORCH ?= torch==2.13.0
# PhysicsNeMo brings a large torch of its own, so its venv lives outside the checkout. `make bench PEER=` goes without it.
PEER ?= $(HOME)/.cache/domino_pipe/physicsnemo-2.3.0

.PHONY: demo test lint docs bench gpu-check gpu-wheels

demo: .venv/installed
	$(BIN)/domino-pipe demo --out demo

test: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual, as a site in site/. Any warning fails it.
docs: .venv/installed-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

bench: .venv/installed
ifneq ($(PEER),)
	-$(MAKE) $(PEER)/installed
endif
	$(BIN)/python -m benchmarks.run $$(test -f "$(PEER)/installed" && echo --peer "$(PEER)/bin/python") $(ARGS)

gpu-check:
	@nvidia-smi -L || { echo "gpu-check needs an NVIDIA GPU and its driver, and nvidia-smi finds none." >&2; exit 1; }
	test -d .venv-gpu || $(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/pip install --quiet "$(TORCH)" -e ".[dev,cuda$(CUDA)]" warp-lang
	.venv-gpu/bin/python -m benchmarks.gpu $(ARGS)

# For a node with no network, where `python -m benchmarks.gpu` then runs as it is. This installs nothing.
gpu-wheels:
	$(PYTHON) -m benchmarks.gpu --gather $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet -e ".[dev,cuda-proof]"
	touch $@

$(PEER)/installed:
	$(PYTHON) -m venv "$(PEER)"
	"$(PEER)/bin/pip" install --quiet nvidia-physicsnemo==2.3.0 scipy zarr tensorstore
	touch "$@"
