PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/pip install --quiet --disable-pip-version-check
PINNED := $(INSTALL) --constraint constraints.txt
# One more than there are cores, because tests also wait for their daemons and servers.
WORKERS ?= $(shell echo $$(($$(nproc) + 1)))
KILLS ?= 1000
SEED ?= 1
FUZZ_SECONDS ?= 1200
BENCHMARKS := $(filter-out __init__ limit_inputs measuring recall,$(basename $(notdir $(wildcard benchmarks/*.py))))
# A template's older versions are frozen, and the tests in a starter need no annotations.
SCRIPTS = $(shell git ls-files 'templates/*.py' 'colony/cli/starters/*.py' ':!*@*' ':!*/test_*.py')

.PHONY: run test lint format docs pins wheel bench bench-agents bench-all faults fuzz cluster test-model test-voice test-embed

run: $(VENV)/.base  ## a support agent chats, survives kill -9 and has its prompt rehearsed
	@$(BIN)/colony demo

test: $(VENV)/.dev tests/liveview/node_modules
	$(BIN)/pytest -q -n $(WORKERS) --dist worksteal $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --strict --explicit-package-bases --scripts-are-modules $(SCRIPTS)
	$(BIN)/lint-imports
	$(BIN)/python tools/check_import_cycles.py
	$(BIN)/python tools/check_cell_imports.py cells examples/counter-cell
	$(BIN)/deptry colony cells

format: $(VENV)/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: $(VENV)/.base  ## rewrite the params tables from the code
	$(BIN)/python tools/params_tables.py

pins:  ## rewrite constraints.txt; needs uv
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml

wheel: $(VENV)/.base
	$(BIN)/pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir dist .

bench: $(VENV)/.base  ## the ten-node chain beside its peers
	$(BIN)/python benchmarks/chain/compare.py

bench-agents: $(VENV)/.base  ## an agent's turn beside its peers; ARGS=--quick for a short run
	$(BIN)/python benchmarks/agents/compare.py $(ARGS)

bench-all: bench $(VENV)/.dev  ## every benchmark; fails at the end if one missed its target
	@status=0; for name in $(BENCHMARKS); do \
		printf '\n== %s\n' $$name; $(BIN)/python -m benchmarks.$$name || status=1; \
	done; exit $$status

faults: $(VENV)/.dev  ## kill the daemon at random under traffic and mutations
	@status=0; for run in kills calls agents; do \
		printf '\n== %s\n' $$run; \
		$(BIN)/python -m tests.faults.$$run --kills $(KILLS) --seed $(SEED) || status=1; \
	done; exit $$status

fuzz: $(VENV)/.dev  ## coverage-guided fuzzing of the parsers; TARGETS picks some
	$(PINNED) atheris
	$(BIN)/python -m tests.fuzz --seconds $(FUZZ_SECONDS) $(TARGETS)

cluster: $(VENV)/.base  ## three colonies and a NATS server on loopback
	@$(PINNED) --editable '.[nats]'
	$(BIN)/python examples/cluster/run.py

test-model: $(VENV)/.dev  ## talk to a real model on loopback
	$(PINNED) gguf safetensors huggingface-hub
	COLONY_TEST_MODEL=1 $(BIN)/pytest -q -s tests/model_live

test-voice: $(VENV)/.dev  ## speak and listen with the local models
	$(PINNED) --editable '.[voice]' safetensors
	COLONY_TEST_VOICE=1 $(BIN)/pytest -q -s tests/voice_live

test-embed: $(VENV)/.dev  ## search by meaning with a local model
	$(PINNED) --editable '.[embed]'
	COLONY_TEST_EMBED=1 $(BIN)/pytest -q tests/embed_live

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Colony needs Python 3.11 or later" or None)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Colony into $(VENV)"
	@$(PINNED) --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Colony and its development tools into $(VENV)"
	@$(PINNED) --editable '.[dev]'
	@touch $@ $(VENV)/.base

# One test uses the official LiveView client. Without npm, it is skipped and says so.
tests/liveview/node_modules: tests/liveview/package.json
	@if command -v npm >/dev/null; then \
		npm install --silent --no-audit --no-fund --no-package-lock --prefix tests/liveview && touch $@; \
	fi
