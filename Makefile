# Installs matcli in .venv, and runs the demo (the default), the workflows, the tests or the linters.

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DELETE_ON_ERROR:
WORKFLOWS := gtos satellite s3c
.PHONY: demo install install-predict test test-predict test-oldest lint $(WORKFLOWS)

PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed
NODE_INSTALLED := node_modules/.package-lock.json
DEMO := out/demo
OLDEST := out/oldest
PREDICT_VENV ?= .venv-predict

demo: $(DEMO)/cup-materials.png
	@echo "With no training and no labels:"
	@$(BIN)/matcli predict $(DEMO)/gravel.png
	@echo "a map of ceramic, wood and metal: $<"
	@$(MAKE) --silent $(DEMO)/metrics.json
	@$(BIN)/python -c 'import json, sys; m = json.load(sys.stdin); \
		print("accuracy {accuracy:.1%} on {n} held-out photos".format(**m))' < $(DEMO)/metrics.json
	@echo "report: $(DEMO)/report.html"
	@$(MAKE) --silent gtos MODELS=tean MULTIVIEW='single voting'
	@echo "simulated pairs of views; manifold: out/example-gtos/out/manifold.html"

# Without DATA, a workflow runs on its simulated example.
$(WORKFLOWS): $(INSTALLED)
ifdef DATA
	@$(MAKE) --no-print-directory -f pipelines/$@.mk MATCLI=$(BIN)/matcli
else
	@$(if $(wildcard out/example-$@/Makefile),,$(BIN)/matcli example $@ out/example-$@ && )$(MAKE) -C out/example-$@
endif

install: $(INSTALLED)

# Install only what prediction with a photo model needs, which leaves out torch.
install-predict:
	$(PYTHON) -m venv --clear $(PREDICT_VENV)
	$(PREDICT_VENV)/bin/pip install --quiet --group predict
	$(PREDICT_VENV)/bin/pip install --quiet --no-deps .

test-predict: install-predict
	tests/predict_install.sh $(PREDICT_VENV)

test: $(INSTALLED)
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile

# Run the tests with the oldest version of each dependency that pyproject.toml allows.
test-oldest:
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/pip install --quiet uv pytest
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct --editable .
	$(OLDEST)/bin/pytest -q

lint: $(INSTALLED) $(NODE_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	npm run --silent lint

$(NODE_INSTALLED): package.json package-lock.json
	npm ci --silent

$(INSTALLED): pyproject.toml setup.py .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(DEMO)/cup.png: examples/demo_photos.py $(INSTALLED)
	$(BIN)/python $< $(DEMO)

$(DEMO)/cup-map.png: $(DEMO)/cup.png
	$(BIN)/matcli predict $< --classes ceramic,wood,metal --dense -o $@

$(DEMO)/cup-materials.png: $(DEMO)/cup.png $(DEMO)/cup-map.png
	$(BIN)/matcli show $^ --size 300 -o $@

$(DEMO)/split.csv: $(DEMO)/cup.png
	$(BIN)/matcli split $(DEMO)/photos --test 0.5 -o $@

$(DEMO)/model.safetensors: $(DEMO)/split.csv
	$(BIN)/matcli train $< -o $@

$(DEMO)/metrics.json: $(DEMO)/model.safetensors
	$(BIN)/matcli predict -m $< $(DEMO)/split.csv --split test \
		| $(BIN)/matcli evaluate - --quiet --report $(DEMO)/report.html -o $@
