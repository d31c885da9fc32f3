PYTHON ?= python3
BIN := .venv/bin
RUNNABLE := .venv/.runnable
INSTALLED := .venv/.installed
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Many tests wait on real servers, so three workers suit even two cores.
PARALLEL ?= -n 3 --dist loadgroup --no-loadscope-reorder
# Tests start many processes, and where Python may write no bytecode, each would compile anew.
unexport PYTHONDONTWRITEBYTECODE
# Built once here. In a fresh cache, each worker would build its own while its tests' time ran out.
SANDBOX := $(BIN)/python -c 'import asyncio; from spanjudge.evals.code import Sandboxes; \
	asyncio.run(Sandboxes().prepare("python", print))'

.DEFAULT_GOAL := help
.PHONY: help demo test test-slow test-all lint tools services services-stop bench chaos docs screenshots lock

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-14s %s\n", $$1, $$2}' Makefile

demo: $(RUNNABLE) ## Open a dashboard of live sample traffic; needs no key
	$(BIN)/spanjudge demo $(ARGS)

test: $(INSTALLED) ## Run the tests that need no server, or some: make test ARGS="-k budget"
	@$(SANDBOX)
	$(BIN)/pytest $(PARALLEL) $(ARGS)

test-slow: $(INSTALLED) ## Run the tests on real servers and in the browser, and other long ones
	@$(SANDBOX)
	$(BIN)/pytest -m slow $(PARALLEL) $(ARGS)

test-all: tools $(INSTALLED) ## Run both kinds together, so that the quick tests fill the slow ones' waits
	@$(SANDBOX)
	$(BIN)/pytest -m "" $(PARALLEL) -n 4 $(ARGS)

lint: $(INSTALLED) ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

tools: ## Fetch Kafka, the Collector, PostgreSQL, Chromium, docker-compose, promtool, actionlint and a small model for the tests
	@$(PYTHON) -m devtools fetch

services: ## Start PostgreSQL and Kafka, and write their addresses to .services.env
	@$(PYTHON) -m devtools start

services-stop: ## Stop them, and delete their data
	@$(PYTHON) -m devtools stop

bench: $(INSTALLED) ## Measure speed against its goals; for a short run, ARGS="--quick"
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(INSTALLED) ## Inject faults and overload, and check every result; for one trial, ARGS=cluster
	$(BIN)/python -m tests.chaos $(ARGS)

docs: $(INSTALLED) ## Write the reference pages that are generated from the code
	$(BIN)/python -m devtools.reference

screenshots: $(INSTALLED) ## Retake the pictures in docs/images; needs Chromium, pngquant and the font Inter
	$(BIN)/python -m devtools.screenshots

lock: ## Update requirements.lock from pyproject.toml
	$$(command -v $(BIN)/uv || echo uv) pip compile --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml -o requirements.lock

$(RUNNABLE): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@# An environment that uv made has no pip.
	@$(BIN)/python -m pip --version >/dev/null 2>&1 || $(BIN)/python -m ensurepip
	$(PIP_INSTALL) -c requirements.lock -e '.[insights]'
	@touch $@

$(INSTALLED): $(RUNNABLE)
	$(PIP_INSTALL) -r requirements.lock
	@touch $@
