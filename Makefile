PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Without bytecode, each of the many processes in the tests and benchmarks would compile the source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench

demo: $(VENV)/.product
	$(BIN)/probeboard demo $(if $(PORT),--port $(PORT))

test: $(VENV)/.tools
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadgroup

lint: $(VENV)/.tools node_modules/.package-lock.json
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

bench: $(VENV)/.tools
	$(BIN)/python -m benchmarks

node_modules/.package-lock.json: package.json
	npm install --silent --no-audit --no-fund --no-package-lock
	touch $@

$(VENV)/.product: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

# torch goes first, so that no other package chooses its release.
$(VENV)/.tools: $(VENV)/.product
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable '.[dev,dask,mindspore,postgres]'
	touch $@
