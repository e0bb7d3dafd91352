# Every target sets up what it needs in its own virtual environment, under build/.
PYTHON ?= python3
VENV := $(CURDIR)/build/venv
RUN := PATH="$(VENV)/bin:$$PATH"
PIP := $(RUN) python -m pip install --quiet --disable-pip-version-check
STAMPS := build/venv/stamps

# Folders are listed too, so that removing a file also causes a rebuild.
SOURCES := pyproject.toml meson.build meson.options $(shell find src -name __pycache__ -prune -o -print)
CYTHON_SOURCES := $(shell find src tests examples benchmarks -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi')
BENCHMARKS ?= $(shell grep -l __main__ benchmarks/*/*.py)

.PHONY: demo test test-libraries lint docs sanitize races fuzz bench clean
.DELETE_ON_ERROR:
.NOTPARALLEL:

demo: $(STAMPS)/ccce
	@$(RUN) python examples/demo.py

test: $(STAMPS)/ccce $(STAMPS)/test.group
	$(RUN) python -m pytest -q $(ARGS)

test-libraries: $(STAMPS)/ccce $(STAMPS)/libraries.group
	$(RUN) python -m pytest -q tests/*/with_libraries.py $(ARGS)

lint: $(STAMPS)/ccce $(STAMPS)/test.group $(STAMPS)/lint.group
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	@echo cython-lint
	@$(RUN) cython-lint $(CYTHON_SOURCES)
	$(RUN) mypy

docs: $(STAMPS)/ccce $(STAMPS)/test.group $(STAMPS)/docs.group
	$(RUN) sphinx-build --quiet --fresh-env --fail-on-warning docs docs/_build/html

sanitize: $(STAMPS)/ccce $(STAMPS)/test.group
	$(RUN) .ci/sanitize address $(ARGS)

races: $(STAMPS)/ccce $(STAMPS)/test.group
	$(RUN) .ci/sanitize thread $(ARGS)

fuzz: $(STAMPS)/ccce $(STAMPS)/fuzz.group
	$(RUN) python tests/serving/fuzz_model_file.py build/fuzz -max_total_time=1800 $(ARGS)

bench: $(STAMPS)/ccce $(STAMPS)/test.group $(STAMPS)/bench.group
	for script in $(subst /,.,$(BENCHMARKS:.py=)); do echo; echo "$$script"; $(RUN) python -m $$script $(ARGS) || exit; done

clean:
	rm -rf build docs/_build docs/generated

$(STAMPS)/pip:
	$(PYTHON) -m venv "$(VENV)"
	@$(PIP) 'pip>=25.1'
	@mkdir -p $(STAMPS) && touch $@

$(STAMPS)/%.group: pyproject.toml $(STAMPS)/pip
	@echo "Installing the $* tools"
	@$(PIP) --group $*
	@touch $@

# A wheel is built and installed, so everything above runs what users get. Only changed kernels are recompiled.
$(STAMPS)/ccce: $(SOURCES) $(STAMPS)/build.group
	@echo "Building and installing ccce (a few minutes the first time)"
	@$(PIP) --no-build-isolation --config-settings=build-dir=build/wheel .
	@touch $@
