PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install test test-beds lint docs fuzz simulate demo bench soak snapshots release-state lock

# Compiled here, since commands start slowly where Python is told not to cache bytecode.
install: $(INSTALLED)
	@$(BIN)/python -m compileall -q src

# More workers than cores, since many tests spend their time waiting. LONG=1 adds the longest tests.
test: install
	$(BIN)/pytest -n 4 --dist worksteal $(if $(LONG),,--skip-long) $(ARGS)

# Also the tests that need SSH machines, schedulers, object stores or AWS's API.
# Needs root: see tests/beds/README.md.
test-beds: install
	tests/beds/all with $(MAKE) test LONG=1

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m docs.generate

# `make test` tries the same properties on a few fixed examples.
EXAMPLES ?= 2000
fuzz: install
	ANYSKY_FUZZ_EXAMPLES=$(EXAMPLES) $(BIN)/pytest tests/fuzz --timeout 0 $(ARGS)

simulate: install
	$(BIN)/python -m tests.simulation --seeds 10000 $(ARGS)

demo: install
	bash examples/demo.sh

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

soak: install
	$(BIN)/python -m benchmarks.soak $(ARGS)

# Adds what is newly public to the promises in tests/release.
snapshots: install
	ANYSKY_RECORD_SNAPSHOTS=1 $(BIN)/pytest -q tests/release

# Once for each release. Needs root.
release-state: install
	tests/beds/ec2 with $(BIN)/python -m tests.release.populate

# Needs uv. Keeps the locked versions that still fit; ARGS=--upgrade takes the newest.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--output-file requirements/dev.txt $(ARGS) pyproject.toml

$(INSTALLED): pyproject.toml requirements/dev.txt
	@test -x $(BIN)/pip || { \
		$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")' \
		&& $(PYTHON) -m venv .venv; }
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --requirement requirements/dev.txt --editable .
	@$(BIN)/pip check || { echo 'requirements/dev.txt is behind pyproject.toml: run `make lock`.' >&2; exit 1; }
	@touch $@
