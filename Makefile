PYTHON ?= python3
BIN := .venv/bin
PEERS := .venv-peers/bin
# The tests' models are small, so two processes of one thread beat one process of two.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

DATA ?= ../shared/data/ljspeech-mini

.PHONY: bench demo gpu-check install-check lint peers test test-full

demo: .venv/.installed
	$(BIN)/tenuto demo

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PYTEST) -m "not full"

test-full: lint peers
	$(PYTEST) $(PYTEST_OPTIONS)

bench: .venv/.installed .venv-peers/.installed-bench
	$(BIN)/python -m benchmarks.speed $(DATA) $(BENCH_OPTIONS)

# The doctor fails without a card, where the tests would only skip.
gpu-check: .venv/.installed-dev
	$(BIN)/tenuto doctor --device cuda
	$(BIN)/pytest -m gpu tests/gpu tests/nn
	$(BIN)/python -m benchmarks.gpu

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
