PYTHON ?= python3
BIN = .venv/bin

.PHONY: run test validate lab

run: .venv/installed
	@echo "The first time, this downloads at most 5 GB of models."
	$(BIN)/counterspeech run --profile demo-quick --only all

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not second_pass"

validate: .venv/installed
	$(BIN)/pytest --nbval-lax notebooks
	$(BIN)/pytest -m second_pass

lab: .venv/installed
	$(BIN)/counterspeech lab

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e ".[lab,test]"
	touch $@
