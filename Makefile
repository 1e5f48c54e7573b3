# Everything is installed inside the checkout: Python packages in .venv, OpenCode and other programs in .tools.
PYTHON ?= python3
OPENCODE_VERSION ?= $(shell sed -n 's/^OPENCODE_VERSION = "\(.*\)"/\1/p' band_opencode/__init__.py)
OPENCODE_2_VERSION ?= $(shell sed -n 's/^OPENCODE_2_VERSION = "\(.*\)"/\1/p' band_opencode/__init__.py)
OPENCODE_DIR := .tools/opencode-$(OPENCODE_VERSION)
OPENCODE_2_DIR := .tools/opencode-$(OPENCODE_2_VERSION)
export OPENCODE_2_VERSION
# What the tests run: `name`, or `name=package` where conda-forge calls it something else.
PROGRAMS := bwrap=bubblewrap rg=ripgrep gitea javac=openjdk ssh-keygen=openssh systemd-analyze
# Without cached bytecode, each of the tests' many Python processes compiles all that it imports.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 3 --dist worksteal
export PATH := $(CURDIR)/$(OPENCODE_DIR)/node_modules/.bin:$(PATH):$(CURDIR)/.tools/programs/bin

.PHONY: demo test test-vm check chaos chaos-shipping chaos-forge bench lint setup programs

# OPENCODE_VERSION=2.2.5 shows it on OpenCode 2.
demo: setup
	@$(BIN)/band-opencode demo

test: programs setup $(OPENCODE_2_DIR)/.installed lint
	$(PYTEST)

# docs/operations.md, followed in a Debian guest. It needs root, and is too slow for CI.
test-vm: setup
	$(BIN)/pytest tests/vm --exitfirst --verbose --durations=0 --timeout=1800 $(ARGS)

# The quick part of `test`: all that starts no OpenCode.
check: programs lint
	$(PYTEST) -m 'not opencode'

bench: setup $(OPENCODE_2_DIR)/.installed .tools/band-sdk/.installed
	@$(BIN)/python -m benchmarks.bench --sdk-python .tools/band-sdk/bin/python $(ARGS)

# RUNTIME=acp, SIZE=short, SEED=2, OPENCODE_VERSION=..., ARGS=--help
chaos: chaos-shipping chaos-forge
	$(BIN)/python -m benchmarks.chaos --runtime $(or $(RUNTIME),serve) --size $(or $(SIZE),full) \
		--seed $(or $(SEED),1) $(ARGS)

chaos-shipping: setup
	$(BIN)/python -m benchmarks.chaos.shipping

chaos-forge: programs setup
	$(BIN)/python -m benchmarks.chaos.forge

programs: .venv/.installed
	@$(BIN)/python tests/support/install_programs.py .tools/programs $(PROGRAMS)

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/.installed $(OPENCODE_DIR)/.installed

.venv/.installed: pyproject.toml constraints.txt
	@echo "Installing Python packages into .venv (about a minute, once)..."
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@

# OpenCode 2 has another package than OpenCode 1.
.tools/opencode-%/.installed:
	@echo "Installing OpenCode $* into .tools (a 200 MB program, once)..."
	@npm install --silent --no-package-lock --no-audit --no-fund --prefix $(@D) \
		$(if $(filter 1.%,$*),opencode-ai,@opencode/cli)@$*
	@touch $@

.tools/band-sdk/.installed:
	@echo "Installing Band's own adapter into a venv of its own (once)..."
	@$(PYTHON) -m venv .tools/band-sdk
	@.tools/band-sdk/bin/pip install --quiet --disable-pip-version-check 'band-sdk[opencode]==6.0.1'
	@touch $@
