PYTHON ?= python3
VENV ?= .venv
ARGS ?=

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
LINTED_NODE := sdk/typescript console
NODE_MODULES := $(addsuffix /node_modules/.package-lock.json,$(LINTED_NODE) tests/clients)
# Without Node.js, the tests that need it are skipped.
NODE_IF_PRESENT := $(if $(shell command -v npm),$(NODE_MODULES))

.PHONY: run test lint format chaos load bench model pins

run: $(VENV)/.run
	@$(BIN)/roadie serve $(ARGS)

test: $(VENV)/.dev $(NODE_IF_PRESENT)
	$(BIN)/pytest --numprocesses 3 --dist loadfile -q -rs $(ARGS)

lint: $(VENV)/.dev $(NODE_MODULES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	for folder in $(LINTED_NODE); do npm --prefix $$folder run --silent lint || exit 1; done

format: $(VENV)/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

chaos load bench: $(VENV)/.dev
	$(BIN)/python -m tests.load.$@ $(ARGS)

model: .cache/smol.gguf

pins: $(VENV)/.dev
	$(BIN)/uv pip compile --quiet --universal --all-extras --no-header --no-annotate --python-version 3.11 \
		--output-file constraints.txt $(ARGS) pyproject.toml

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Roadie needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml sdk/python/pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[test,load,lint]' --editable sdk/python
	@touch $@

%/node_modules/.package-lock.json: %/package-lock.json
	npm --prefix $* ci --no-audit --no-fund

.cache/smol.gguf: | $(VENV)/.dev
	$(INSTALL) --editable '.[model]'
	mkdir -p $(@D)
	$(BIN)/python tests/support/build_model.py $@
