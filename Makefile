PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-oldest test-schedulers resolve lint bench

run: .venv/.installed
	$(BIN)/python -m pipelines $(ARGS)

# Where PYTHONDONTWRITEBYTECODE is set, each process that a test starts would otherwise compile the package again.
# Loading other plugins would make pytest rewrite their whole packages, in each worker.
test: .venv/.installed-test
	$(BIN)/python -m compileall -q src catalog pipelines tests/support
	$(BIN)/pytest -q --disable-plugin-autoload -p xdist.plugin -p pytest_timeout -n 2 --dist loadgroup $(ARGS)

lint: .venv/.installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

# The lowest version of each dependency that pyproject.toml allows, on the engines that need no server.
# Many tests use two equal IOs, which are refused before Ordeq 1.4.2. So the oldest Ordeq runs only some.
OLDEST_ORDEQ_TESTS := tests/project/test_example.py tests/project/test_docs.py tests/pipeline/test_ordeq_private.py
OLDEST_TESTS := tests/rules tests/pipeline tests/files tests/backlog tests/alerts
test-oldest: .venv/.installed-test
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip install -q --python .venv/oldest --resolution lowest-direct \
		-e '.[pandas,duckdb,spark,ibis,server,discover,cloud,lake,notify,test-tools]'
	.venv/oldest/bin/pytest -q -n 2 $(OLDEST_ORDEQ_TESTS)
	$(BIN)/uv pip install -q --python .venv/oldest ordeq==1.4.2
	.venv/oldest/bin/pytest -q -n 2 --all-engines -m 'not spark' -k 'not postgres and not mariadb' $(or $(ARGS),$(OLDEST_TESTS))

# The code in docs/schedulers.md, on each real scheduler in an environment of its own.
SCHEDULERS := 'airflow apache-airflow>=3.3' 'dagster dagster>=1.13'
test-schedulers: .venv/.installed-test
	set -e; for scheduler in $(SCHEDULERS); do \
		set -- $$scheduler; \
		$(BIN)/uv venv -q --clear --python $(BIN)/python .venv/$$1; \
		$(BIN)/uv pip install -q --python .venv/$$1 -e '.[notify]' pytest pytest-timeout aiosmtpd $$2; \
		.venv/$$1/bin/pytest -q --noconftest tests/schedulers/recipes.py -k $$1 $(ARGS); \
	done

# The package with its extras must be installable beside each of these, without holding it back a major version.
NEIGHBOURS := 'apache-airflow>=2.11,<3' 'apache-airflow>=3.3' 'dagster>=1.13 dagster-dbt' 'dbt-core>=1.12'
resolve: .venv/.installed-test
	for neighbour in $(NEIGHBOURS); do \
		echo "Resolving beside $$neighbour"; \
		printf '%s\n' $$neighbour | $(BIN)/uv pip compile -q --python $(BIN)/python pyproject.toml - \
			$(addprefix --extra=,pandas duckdb ibis server discover cloud lake notify) >/dev/null || exit 1; \
	done

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install -q -e .
	@touch $@

.venv/.installed-%: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install -q -e '.[$*]'
	@touch $@
