PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/python -m pip
TESTED_TORCH := $(shell sed -n 's/^torch==//p' constraints.txt)
IS_NEW := import sys; sys.exit(sys.version_info < (3, 14))
IS_USABLE := import pip; $(IS_NEW)
CPU_INDEX := $(if $(filter cpu,$(TORCH)),--index-url https://download.pytorch.org/whl/cpu)

.PHONY: run test lint bench reports

run: .venv/.installed
	$(BIN)/layerwise study truncation --size quick
	$(BIN)/layerwise study obv-midtargets --size quick
	@echo "Open reports/truncation-sample/report.html and reports/obv-midtargets-sample/report.html"

test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist worksteal

bench: .venv/.installed
	$(call install,.[bench])
	$(BIN)/python -m benchmarks $(JOBS)

reports: .venv/.installed
	$(call install,.[hf])
	$(BIN)/python -m studies.publishing $(REPORTS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Says what it fetches, and takes the tested torch wherever that exists for this machine.
define install
	@$(BIN)/python -c "$(IS_USABLE)" 2>/dev/null || { \
		$(PYTHON) -c "$(IS_NEW)" 2>/dev/null || { \
			echo "Layerwise needs Python 3.14, and $(PYTHON) is missing or older. Install it, or name it with PYTHON=PATH."; exit 1; \
		}; \
		$(PYTHON) -m venv --clear .venv; \
	}
	@echo "Installing Layerwise, torch and their libraries into .venv."
	@test "$(TORCH)" = cpu || echo "On Linux, torch brings about 3 GB of CUDA libraries. With no GPU, stop and add TORCH=cpu: about 0.2 GB."
	@pin="--constraint constraints.txt"; \
	offered=$$($(PIP) index versions torch $(CPU_INDEX) 2>/dev/null | grep Available); \
	if test -n "$$offered" && ! echo "$$offered" | grep -qF " $(TESTED_TORCH)"; then \
		echo "There is no torch $(TESTED_TORCH) for this machine, so the newest that there is will be used."; pin=; \
	fi; \
	{ test "$(TORCH)" != cpu || $(PIP) install $$pin $(CPU_INDEX) torch; } && $(PIP) install $(PIP_FLAGS) $$pin --editable "$(1)"
endef

.venv/.installed: pyproject.toml constraints.txt .python-version
	$(call install,.)
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt .python-version
	$(call install,.[dev])
	@touch $@ .venv/.installed
