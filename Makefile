PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
STACKS ?= .stacks
OLDEST_TORCH := 2.1
MICROMAMBA := $(shell command -v micromamba)

# Without bytecode, each of the many processes in the tests and benchmarks would compile the source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test stacks lint bench

demo: $(VENV)/.product
	$(BIN)/probeboard demo $(if $(PORT),--port $(PORT))

test: $(VENV)/.tools
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadgroup --ignore tests/stacks

stacks: $(STACKS)/.newest $(if $(MICROMAMBA),$(STACKS)/.oldest)
	PROBEBOARD_OLD_PYTHON=$(if $(MICROMAMBA),$(abspath $(STACKS))/oldest/bin/python) \
		$(STACKS)/newest/bin/pytest tests/stacks --numprocesses 2 --dist loadgroup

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

$(STACKS)/.newest: pyproject.toml tests/stacks/requirements.txt
	test -x $(STACKS)/newest/bin/pip || $(PYTHON) -m venv $(STACKS)/newest
	$(STACKS)/newest/bin/pip install --quiet --no-compile --requirement tests/stacks/requirements.txt --editable .
	DS_BUILD_OPS=0 DS_ACCELERATOR=cpu $(STACKS)/newest/bin/pip install --quiet --no-compile --no-deps \
		--no-build-isolation deepspeed==0.20.4 megatron-core==0.16.1
	touch $@

# The oldest Python and torch that the collector supports.
$(STACKS)/.oldest:
	$(MICROMAMBA) create --yes --quiet --prefix $(abspath $(STACKS))/oldest --override-channels \
		--channel conda-forge python=3.9 pytorch-cpu=$(OLDEST_TORCH) 'numpy<2'
	touch $@
