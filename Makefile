# Every target sets up what it needs, so any of them can be the first command on a fresh machine.

VENV ?= .venv
ARGS ?=
BIN := $(abspath $(VENV))/bin
INSTALL := -m pip install --quiet --quiet --disable-pip-version-check
export PATH := $(BIN):$(PATH):$(abspath $(VENV))/tools/bin
export THREADLINE_TEST_RECORDINGS ?= $(abspath recordings)
export THREADLINE_TEST_VENV := $(abspath $(VENV))

.PHONY: demo docs test test-web test-benchmarks test-docs test-fleet test-hosts test-stores test-oldest lint bench chaos sabotage airline install-check ag-ui openapi-check local-model phoenix

demo: $(VENV)/.has-base
	@$(BIN)/python -m scripts.demo

docs: $(VENV)/.has-docs
	@$(BIN)/python -m scripts.docs_site
	$(BIN)/zensical build --clean --strict

test: CHOSEN = -m "not fleet and not other_store" --ignore tests/hosts --ignore tests/docs \
	--ignore tests/web --ignore tests/test_benchmarks.py
test-web: CHOSEN = -m "not fleet and not other_store" -o testpaths=tests/web
test-benchmarks: CHOSEN = -m "not fleet and not other_store" -o testpaths=tests/test_benchmarks.py --dist load
test-docs: CHOSEN = -o testpaths=tests/docs --dist load
test-fleet: CHOSEN = -m "fleet and not other_store" --ignore tests/hosts
test-hosts: CHOSEN = -o testpaths=tests/hosts
test-stores: CHOSEN = -m other_store --ignore tests/hosts
test test-web test-benchmarks test-docs test-fleet test-hosts test-stores: $(VENV)/.has-dev
	@scripts/test-tools $(VENV)
	@$(BIN)/python -c "from threadline.edges.devserver.temporal_cli import find_cli; find_cli()"
	@$(BIN)/python -m compileall -q threadline  # once, and not in each of the processes that the tests start
	$(BIN)/pytest -n 2 --dist loadfile $(CHOSEN) $(ARGS)

test-oldest: $(VENV)/oldest/.installed
	@scripts/test-tools $(VENV)
	$(VENV)/oldest/bin/pytest -n 2 --dist loadfile tests/tracing tests/monitoring/test_metrics.py \
		tests/web/test_api_*.py tests/front_ends -m "not other_store" $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

bench: $(VENV)/bench/.installed
	$(VENV)/bench/bin/python -m benchmarks $(ARGS)

chaos: $(VENV)/.has-dev
	$(BIN)/python -m tests.chaos $(ARGS)

sabotage: $(VENV)/.has-dev
	$(BIN)/pytest -n 2 tests/chaos/sabotaged.py $(ARGS)

# With no ARGS, a sample then goes through each hosted framework too.
AIRLINE = $(BIN)/python tests/checks/airline.py $(THREADLINE_TEST_RECORDINGS)/airline
airline: $(VENV)/.has-dev
	$(AIRLINE) $(ARGS)
ifeq ($(ARGS),)
	$(AIRLINE) --framework langgraph --sample 3 --kills 3
	$(AIRLINE) --framework openai-agents --sample 3 --kills 3
	$(AIRLINE) --framework adk --sample 3 --kills 3
endif

install-check: $(VENV)/.has-dev
	@scripts/test-tools $(VENV)
	$(BIN)/python -m tests.checks.install $(ARGS)

ag-ui: $(VENV)/.has-ag-ui $(VENV)/ag-ui/.installed
	$(BIN)/python -m tests.checks.ag_ui.conversation $(abspath $(VENV))/ag-ui

openapi-check: $(VENV)/.has-dev
	$(BIN)/python -m tests.checks.openapi $(ARGS)

local-model: $(VENV)/.has-base
	$(BIN)/python tests/checks/local_model.py $(ARGS)

phoenix: $(VENV)/.has-base $(VENV)/phoenix/bin/phoenix
	$(BIN)/python tests/checks/phoenix.py $(abspath $(VENV))/phoenix/bin/phoenix

# The OpenTelemetry packages and FastAPI at their lower bounds in pyproject.toml, with the protobuf that goes with them.
$(VENV)/oldest/.installed: pyproject.toml constraints.txt | $(VENV)/bin/python
	@scripts/new-venv $(@D)
	@grep -vE '^(opentelemetry|fastapi|protobuf|googleapis)' constraints.txt >$(@D)/constraints.txt
	@grep -oE '(opentelemetry-[a-z-]+|fastapi)>=[0-9.]+' pyproject.toml | sed 's/>=/==/' >>$(@D)/constraints.txt
	@$(@D)/bin/python $(INSTALL) -c $(@D)/constraints.txt -e ".[postgres,encryption,ag-ui,oidc]" \
		playwright pytest pytest-asyncio pytest-timeout pytest-xdist
	@touch $@

# temporalio-openai-agents needs an older openai-agents than the one that threadline hosts.
$(VENV)/bench/.installed: pyproject.toml constraints.txt | $(VENV)/bin/python
	@scripts/new-venv $(@D)
	@$(@D)/bin/python $(INSTALL) -c constraints.txt -e ".[bench]"
	@touch $@

$(VENV)/ag-ui/.installed: tests/checks/ag_ui/package.json | $(VENV)/bin/python
	@command -v npm >/dev/null || { echo "This check needs Node.js 20 or later, with npm on PATH." >&2; exit 1; }
	@mkdir -p $(@D) && cp $< $(@D)
	@cd $(@D) && npm install --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

# Phoenix doesn't start with the opentelemetry-sdk in constraints.txt, so it gets an environment of its own.
$(VENV)/phoenix/bin/phoenix: | $(VENV)/bin/python
	$(BIN)/python -m venv $(VENV)/phoenix
	$(VENV)/phoenix/bin/python $(INSTALL) arize-phoenix opentelemetry-sdk==1.45.0

$(VENV)/bin/python:
	@scripts/new-venv $(VENV)

# .has-base is the library alone; any other name is an extra of pyproject.toml.
$(VENV)/.has-%: pyproject.toml constraints.txt | $(VENV)/bin/python
	@echo "Installing threadline and its dependencies into $(VENV) ..." >&2
	@$(BIN)/python $(INSTALL) -c constraints.txt -e ".$(if $(filter base,$*),,[$*])"
	@touch $@
