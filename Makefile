PYTHON ?= python3
BIN := .venv/bin
PEERS := .venv-peers/bin
# As under the command line, glibc keeps freed memory, which spares a step its page faults.
MALLOC := glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.trim_threshold=0x20000000
# The tests' models are small, so two processes of one thread beat one process of two.
PYTEST := GLIBC_TUNABLES=$(MALLOC) OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --no-loadscope-reorder
SUITE := $(PYTEST) --dist loadgroup --durations 25
# One step and what surrounds it, on toys; then a real model's losses.
QUICK := $(addprefix tests/engine/test_,update.py accumulation.py contract.py joint_stage.py resume.py guard.py checkpoints.py) \
	'tests/models/test_curves.py::test_the_first_losses_are_the_stored_ones[vits]' \
	'tests/models/test_curves.py::test_the_first_losses_are_the_stored_ones[xtts]' \
	'tests/stored/test_runs.py::test_it_resumes_to_its_end_and_speaks_and_exports[styletts2]'

DATA ?= ../shared/data/ljspeech-mini

.PHONY: bench demo gpu-check install-check lint peers quick test test-full

demo: .venv/.installed
	$(BIN)/tenuto demo

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

quick: lint
	$(PYTEST) --dist loadfile $(QUICK)

test: lint
	$(SUITE) -m "not full"

test-full: lint peers
	$(SUITE) $(PYTEST_OPTIONS)

bench: .venv/.installed .venv-peers/.installed-bench
	$(BIN)/python -m benchmarks.speed $(DATA) $(BENCH_OPTIONS)

# The doctor fails without a card, where the tests would only skip.
gpu-check: .venv/.installed-dev
	$(BIN)/tenuto doctor --device cuda
	$(BIN)/pytest -m gpu tests/gpu tests/nn
	$(BIN)/python -m benchmarks.cards.real

install-check: .venv/.installed
	$(BIN)/python -m tests.installing

peers: .venv-peers/.installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@ .venv/.installed

# coqui-tts imports torchaudio, whose compiled libraries do not load beside this torch.
.venv-peers/.installed: tests/peers/requirements.txt tests/peers/requirements-no-deps.txt
	$(PYTHON) -m venv .venv-peers
	$(PEERS)/pip install --quiet -r tests/peers/requirements.txt
	$(PEERS)/pip install --quiet --no-deps -r tests/peers/requirements-no-deps.txt
	find .venv-peers -path '*/torchaudio/lib/*' -name '*.so' -delete
	touch $@

.venv-peers/.installed-bench: benchmarks/speed/requirements.txt .venv-peers/.installed
	$(PEERS)/pip install --quiet -c tests/peers/requirements.txt -r $<
	touch $@
