# Each target first installs ulib in .venv, at the versions in requirements.lock.
#   make book [SCALE=laptop]       run every study and build the book
#   make published                 build the book from the stored edition, computing nothing
#   make lab                       open the notebooks in JupyterLab
#   make test                      run the quick tests
#   make test-slow                 run those that build the book, or start a notebook, Dask or a browser
#   make lint                      check the style, the types and the order of imports
#   make gpu-check                 check ulib on this machine's GPU, and write gpu-check.md
#   make edition [CHAPTER=name]    run the chapters on the real data, and store them in book/edition
#   make lock                      bring requirements.lock up to date with pyproject.toml (needs uv)

SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))
PYTHON ?= python3 python3.13 python3.12 python3.11 python
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALLED := .venv/installed
SCALE ?= quick
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: book published lab test test-slow lint gpu-check edition lock install

book: $(INSTALLED)
	$(BIN)/python -m ulib book --scale $(SCALE)

published: $(INSTALLED)
	$(BIN)/python -m ulib book --published

lab: $(INSTALLED)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m jupyterlab notebooks

test: $(INSTALLED)
	$(PYTEST) -m "not slow"

test-slow: $(INSTALLED)
	$(PYTEST) -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/lint-imports

gpu-check: $(INSTALLED)
	$(BIN)/python scripts/gpu_check.py

edition: $(INSTALLED)
	$(BIN)/python -m ulib book --refresh-edition $(addprefix --chapter ,$(CHAPTER))

# CUDA's packages are left out: a PyTorch build that needs them asks for them itself.
# So are pins for Python 3.14 alone, which uv would next time prefer on 3.13 too.
# uv ignores a package's upper bound on Python and pip does not, so each Python at hand tries the result.
lock:
	uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate -o requirements.lock
	grep -Ev "^(nvidia|cuda)-|; python_full_version >= '3.14'( and|$$)" requirements.lock > requirements.lock.new && mv requirements.lock.new requirements.lock
	for python in python3.11 python3.12 python3.13; do \
		$$python -m pip --version >/dev/null 2>&1 || { echo "Not checked: $$python"; continue; }; \
		$$python -m pip install --dry-run --ignore-installed --quiet --report - -c requirements.lock ".[dev]" >/dev/null || exit 1; \
	done

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.lock
	@for python in $(BIN)/python $(PYTHON) ""; do \
		if [ -z "$$python" ]; then \
			echo "ulib needs Python 3.11, 3.12 or 3.13, and none of these is one: $(PYTHON)" >&2; \
			echo "Install one from python.org and run: make PYTHON=/path/to/python3.11" >&2; \
			echo "Or let conda bring it: conda env create -f environment.yml" >&2; \
			exit 2; \
		fi; \
		"$$python" -c '$(SUPPORTED)' 2>/dev/null && break; \
	done; \
	if [ "$$python" != $(BIN)/python ]; then "$$python" -m venv --clear .venv || { rm -rf .venv; exit 2; }; fi
	$(BIN)/python -m pip install --constraint requirements.lock --editable ".[dev]"
	@touch $@
