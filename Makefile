# `make demo` and `make test` build .venv themselves, from the pinned requirements.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick lint pins up

demo: .venv/installed
	@$(BIN)/churn demo

test: lint .venv/oldest-airflow/installed
	$(BIN)/pytest -n 2 --dist loadgroup

quick: lint
	$(BIN)/pytest -n 2 -m "not slow" -k "not postgres and not mariadb"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 14) else \
		"Python 3.11 to 3.13 is needed. Name one, as in: make PYTHON=python3.12 demo")'
	@echo "Installing into .venv (about 3 GB; a minute or two the first time)"
	@test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/python -m pip install -q uv; }
	@$(BIN)/uv pip install -q --compile-bytecode --python $(BIN)/python -r requirements.txt -e .
	@touch $@

# The oldest supported Airflow, with the libraries of its day and without this package's.
.venv/oldest-airflow/installed: tests/oldest-airflow.txt | .venv/installed
	@$(BIN)/uv venv -q --clear --python $(BIN)/python $(@D)
	@$(BIN)/uv pip install -q --python $(@D)/bin/python -r $<
	@touch $@

pins:
	$(BIN)/uv pip compile -q pyproject.toml --group dev --extra airflow --extra celery --extra boosting \
		--extra mysql --extra s3 --universal --python-version 3.11 --no-header --no-annotate -o requirements.txt

up: .env
	docker compose up --build --detach --wait
	@echo "Airflow is at http://127.0.0.1:8080. The user is admin, and the password is in .env."

.env:
	$(PYTHON) docker/write_env.py
