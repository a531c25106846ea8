PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-oldest lint bench

run: .venv/.installed
	$(BIN)/python -m pipelines $(ARGS)

test: .venv/.installed-test
	$(BIN)/pytest -q -n 2 --dist loadgroup $(ARGS)

lint: .venv/.installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

# The same tests on the lowest version of each dependency that pyproject.toml allows.
test-oldest: .venv/pyvenv.cfg
	$(BIN)/pip install -q uv
	$(BIN)/uv venv -q --clear --seed --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip install -q --python .venv/oldest --resolution lowest-direct -e '.[test]'
	.venv/oldest/bin/pytest -q -n 2 --dist loadgroup $(ARGS)

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install -q -e .
	@touch $@

.venv/.installed-%: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install -q -e '.[$*]'
	@touch $@
