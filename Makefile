PYTHON ?= python3
UV_VERSION := 0.13.15
BIN := $(CURDIR)/.venv/bin
CLUSTER := $(BIN)/python -m tests.cluster
SUITE := $(BIN)/python -m tests.suite --began $(shell date +%s)
export UV := $(CURDIR)/.uv/bin/uv
# The tests start over a thousand processes, each of which would compile our source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-all check lint integration e2e simulate chaos bench images wheel push cluster-up cluster-down load shell crds

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' Makefile

demo: .venv/.synced ## Start a cluster, and watch real workflows scale a pool up from zero
	@$(CLUSTER) demo

test: .venv/.synced ## Lint, types, import rules and the tests, on a cluster of one node
	@$(SUITE) test

test-all: .venv/.synced ## Those, and the long ones: three nodes, a registry, more rollouts, and chaos
	@$(SUITE) test-all

check: lint ## Lint, types, import rules and the unit tests
	$(BIN)/pytest -q tests/unit

lint: .venv/.synced
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

integration: .venv/.synced ## The tests that need real brokers and the real engine, but no cluster
	$(BIN)/pytest -q -n 4 --dist worksteal tests/integration tests/interop tests/postgres tests/packaging

e2e: .venv/.synced ## The tests that need a cluster, on a new one that is stopped afterwards
	@$(SUITE) e2e

simulate: .venv/.synced ## A whole fleet under faults, on virtual time; COUNT=1000 new seeds, or from SEED
	$(BIN)/python -m tests.simulation --count $(or $(COUNT),1000) $(if $(SEED),--seed $(SEED))

chaos: .venv/.synced ## Faults under load for some minutes, on a new cluster; SEED=2 draws others
	@$(SUITE) chaos

bench: .venv/.synced ## The benchmarks; ONLY=worker runs just one
	$(BIN)/python -m tests.benchmarks $(ONLY)

images: .venv/.synced ## Build the worker, operator and example images
	@$(CLUSTER) images

wheel: | $(UV) ## Build the Python package, into dist/
	$(UV) build --wheel

push: .venv/.synced ## Publish the images and the chart: make push REGISTRY=registry.example.com/team
	@PATH="$$($(BIN)/python -m tests.cluster.tools clients)/bin:$$PATH" scripts/push "$(REGISTRY)"

cluster-up: .venv/.synced ## Start a new, empty cluster with the images loaded
	@$(CLUSTER) up

cluster-down: .venv/.synced ## Stop it
	@$(CLUSTER) down

load: .venv/.synced ## Build the image of FOLDER as TAG, and load it into that cluster
	@$(CLUSTER) load "$(FOLDER)" "$(TAG)"

shell: .venv/.synced ## A shell in which kubectl and helm reach that cluster
	@$(CLUSTER) exec bash --norc

crds: .venv/.synced ## Regenerate the CRDs and the reference page from the models
	$(BIN)/python -m durable_operator.api.generate

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv==$(UV_VERSION)

.venv/.synced: pyproject.toml uv.lock | $(UV)
	$(UV) sync --locked --all-extras
	@touch $@
