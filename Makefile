PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench coverage docs

demo: .venv/has-core
	$(BIN)/baserate demo

# Each worker has a core, so threads of its own would only contend.
test: .venv/has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench
	$(BIN)/python benchmarks/speed.py $(PARTS)

coverage: .venv/has-bench
	$(BIN)/python benchmarks/interval_coverage.py
	$(BIN)/python benchmarks/release_width.py
	$(BIN)/python benchmarks/paired_tests.py
	$(BIN)/python benchmarks/error_rates.py
	$(BIN)/python benchmarks/guarantees.py
	$(BIN)/python benchmarks/few_labels.py
	$(BIN)/python benchmarks/no_labels.py
	$(BIN)/python benchmarks/alert_rates.py
	$(BIN)/python benchmarks/off_policy.py
	$(BIN)/python benchmarks/logged_lists.py
	$(BIN)/python benchmarks/calibrators.py
	$(BIN)/python benchmarks/money.py

docs: .venv/has-core
	$(BIN)/python docs/make_reference.py
	$(BIN)/baserate demo --plot prevalence=docs/prevalence.png >/dev/null

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
