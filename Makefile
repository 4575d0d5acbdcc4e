PYTHON ?= python3
BIN := .venv/bin
# pip may build only the packages that have no wheel, so it never compiles a numerical library.
WHEELS := --only-binary :all: --no-binary immutables,connection-pool,baycomp
INSTALL := $(BIN)/python -m pip install --quiet $(WHEELS) --constraint requirements/pins.txt
# Expands to the first missing prerequisite, or to nothing.
MISSING = $(shell $(PYTHON) requirements/check_prerequisites.py 2>/dev/null \
    || echo "$(PYTHON) did not run; install Python 3.15, or name it with PYTHON=PATH")

.PHONY: paper test lint format test-install test-cluster docs bench schema graph pins

paper: .venv/.installed
	$(BIN)/smallsample run paper --out results/paper

test: lint
	$(BIN)/pytest --numprocesses auto --dist loadgroup

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" snakefmt --check Snakefile workflow
	printf '%s\n' paper optimal-m intervals calibration unseen classifiers \
	    examples/simulation/study.yaml | xargs -P 7 -I NAME \
	    $(BIN)/snakemake --lint --config study=NAME out=.snakemake/lint

format: .venv/.dev
	$(BIN)/ruff format .
	PATH="$(CURDIR)/$(BIN):$$PATH" snakefmt Snakefile workflow

test-install:
	PYTHON=$(PYTHON) WHEELS="$(WHEELS)" bash tests/docs/installed.sh $(FROM)

test-cluster: .venv/.slurm
	PATH="$(CURDIR)/$(BIN):$$PATH" unshare --net --mount bash tests/cluster/on-slurm.sh

# The manual and the API reference, in build/docs. A warning is an error.
docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ONLY)

schema: .venv/.installed
	$(BIN)/python -c "import json, smallsample.studies.registry as r; print(json.dumps(r.build_json_schema(), indent=2))" > config/study.schema.json

# Needs Graphviz. `tred` drops the edges that a longer path implies.
graph: .venv/.installed
	$(BIN)/snakemake archive --rulegraph --config out=.snakemake/graph | tred | dot -Tpng -Grankdir=LR -Gdpi=80 -Gmargin=0.1 > docs/rules.png

# Needs uv.
pins:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.15 --upgrade --no-header --no-annotate --quiet -o requirements/pins.txt

.venv/.installed: pyproject.toml requirements/pins.txt
	$(if $(MISSING),$(error $(MISSING)))
	$(BIN)/python -c "import sys; assert sys.version_info >= (3, 15)" 2>/dev/null \
	    || $(PYTHON) -m venv --clear .venv
	$(INSTALL) --editable .
	touch $@

.venv/.dev .venv/.slurm .venv/.bench .venv/.docs: .venv/.%: .venv/.installed
	$(INSTALL) --editable ".[$*]"
	touch $@
