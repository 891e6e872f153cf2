PYTHON ?= python3
BIN := .venv/bin
LEVELS := base ops machine frontend mid low runtime

.PHONY: env demo test test-broad test-docs test-ttnn ttnn-env differential mutation lint bench replay

env: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# The published plan keeps its partial sums in f16, so the searched ones do too.
SEARCHED := $(BIN)/tilewright run examples/mlp.tw --timing-only --pin partials=f16
demo: env
	@echo "1. A replay of the plan that osmarks/ipu-stack published: without its fusion (A), and with it (B)."
	$(BIN)/tilewright ab examples/mlp.tw --recipe examples/recipes/mlp-published.toml \
		--a up.fusion=off --b up.fusion=force
	@echo; echo "2. The best plan of each kind that the search finds: without that fusion (A), and with it (B)."
	$(SEARCHED) --pin up.fusion=off -o artifacts/best-separate.twp > /dev/null
	$(SEARCHED) --pin up.fusion=force -o artifacts/best-fused.twp > /dev/null
	$(BIN)/tilewright profile diff artifacts/best-separate.twp artifacts/best-fused.twp

# Many tests start a process, and each would compile the package anew if it could keep no bytecode.
PYTEST := PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal
test: env
	$(PYTEST) -m 'not broad'

# Slow tests, of many cases or one large one, such as ONNX's node tests. CI runs them too.
test-broad: env
	$(PYTEST) -m broad

# Also the manual's slow blocks, some of which download two models.
test-docs: env
	SLOW_DOCS=1 $(BIN)/pytest -q tests/test_docs.py

# Exported scripts against the real ttnn, which needs NumPy 1 and so an environment of its own. No card is needed.
# Its wheels are for Python 3.10 and 3.12 on Linux. pyenv, where that is used, takes the version from the variable.
TTNN_PYTHON ?= python3.12
ttnn-env: .venv-ttnn/installed

.venv-ttnn/installed: mid/runtimes/ttnn/rules/__init__.py
	test -x .venv-ttnn/bin/python || PYENV_VERSION=3.12 $(TTNN_PYTHON) -m venv .venv-ttnn
	.venv-ttnn/bin/python -m pip install --quiet ttnn==$$(sed -n 's/^VERSION = "\(.*\)"/\1/p' $<)
	touch $@

test-ttnn: env ttnn-env
	REAL_TTNN=$(CURDIR)/.venv-ttnn/bin/python OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -s tests/export/test_real_ttnn.py

# Random models, machines and pins against the reference. `make test-broad` runs the first few seeds.
SEEDS ?= 0 999
differential: env
	OPENBLAS_NUM_THREADS=1 $(BIN)/python tests/support/differential.py $(SEEDS)

# Broken kernels that the check must catch, and honest runs that it must pass. `make test-broad` runs a few.
mutation: env
	OPENBLAS_NUM_THREADS=1 $(BIN)/python tests/support/mutation.py

# mypy and import-linter need the folders laid out as the one package that they install as.
lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	tree=$$(mktemp -d) && trap 'rm -r "$$tree"' EXIT && \
		cp -R driver "$$tree/tilewright" && cp -R $(LEVELS) "$$tree/tilewright" && \
		MYPYPATH="$$tree" $(BIN)/mypy -p tilewright && \
		PYTHONPATH="$$tree" $(BIN)/lint-imports --no-cache

bench: env
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python benchmarks/run.py $(NAMES)

replay: env
	$(BIN)/python tests/test_replay.py
