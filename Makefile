# Everything is installed inside the checkout: Python packages in .venv, OpenCode in .tools.
PYTHON ?= python3
OPENCODE_VERSION ?= $(shell sed -n 's/^OPENCODE_VERSION = "\(.*\)"/\1/p' band_opencode/__init__.py)
OPENCODE_DIR := .tools/opencode-$(OPENCODE_VERSION)
BIN := .venv/bin
export PATH := $(CURDIR)/$(OPENCODE_DIR)/node_modules/.bin:$(PATH)

.PHONY: demo test lint setup

demo: setup
	@$(BIN)/band-opencode demo

test: lint
	$(BIN)/pytest -n 2

lint: setup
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

$(OPENCODE_DIR)/.installed:
	@echo "Installing OpenCode $(OPENCODE_VERSION) into .tools (a 200 MB program, once)..."
	@npm install --silent --no-package-lock --no-audit --no-fund --prefix $(OPENCODE_DIR) opencode-ai@$(OPENCODE_VERSION)
	@touch $@
