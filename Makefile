PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo servers test browser lint format notebooks installs quick-installs langgraph-server \
	stress constraints fit fit-forget

demo: $(READY)
	$(BIN)/python integrations/demo.py

# PostgreSQL, pgvector and Redis for the tests, from conda-forge into .servers.
servers: $(READY)
	$(BIN)/python -m tests.servers

# The workers fill the cores, so each library's own pool of threads would only be in their way.
test: export OPENBLAS_NUM_THREADS = 1
test: export RAYON_NUM_THREADS = 1
test: servers browser
	$(BIN)/pytest -n 3 --dist loadfile

# For the page's tests: a Chromium on PATH, or else Debian's, or else Playwright's own.
APT := $(if $(filter 0,$(shell id -u)),,sudo -n) env DEBIAN_FRONTEND=noninteractive apt-get -qq

browser: $(READY)
	@command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| { command -v apt-get && $(APT) update && $(APT) install -y chromium >/dev/null; } \
		|| $(BIN)/playwright install chromium

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

notebooks: $(READY)
	PATH=$(CURDIR)/$(BIN):$$PATH jupyter execute --inplace notebooks/*.ipynb

installs: $(READY)
	$(BIN)/python -m tests.installs

quick-installs: $(READY)
	$(BIN)/python -m tests.installs --quick

# The server pins versions that the project's other packages exclude, so it has its own environment.
langgraph-server: $(READY)
	$(UV) venv --quiet --allow-existing --python $(BIN)/python .venv-langgraph
	$(UV) pip install --python .venv-langgraph/bin/python --quiet \
		--editable ".[langchain]" "langgraph-cli[inmem]>=0.4.40,<0.5"
	LANGGRAPH_COMMAND=$(CURDIR)/.venv-langgraph/bin/langgraph $(BIN)/pytest tests/langchain/server

stress: servers
	$(BIN)/python -m tests.storage.stress
	$(BIN)/python -m tests.storage.postgres.crashes
	LONG_RUN=1 $(BIN)/pytest --timeout 0 tests/test_leaks.py tests/storage/test_volume.py \
		tests/storage/chroma/test_crashes.py
	LONG_RUN=1 $(BIN)/pytest tests/engine -k server

# Training needs torch, which users never do, so it has its own environment.
FIT := .venv-fit/bin/python

.venv-fit/.ready: pyproject.toml
	$(PYTHON) -m venv --upgrade-deps .venv-fit
	$(FIT) -m pip install --quiet --editable . --group training
	touch $@

# Every shipped weight, each step building on those before it. Without LOCOMO, the path of
# locomo10.json, the weights of search's signals are kept.
fit: .venv-fit/.ready
	$(FIT) -m training.fit_search $(if $(LOCOMO),--locomo $(LOCOMO))
	$(FIT) -m training.fit_space
	$(FIT) -m training.fit_hints
	$(FIT) -m training.fit_changes
	$(FIT) -m training.fit_recall
	$(MAKE) fit-forget

# Both judges of forget: the cross-encoders, then the networks and a table of bars to choose from.
fit-forget: .venv-fit/.ready
	$(FIT) -m training.fit_cross_encoder
	$(FIT) -m training.fit_cross_encoder --multilingual
	$(FIT) -m training.fit_forget

constraints: $(BIN)/uv
	$(UV) pip compile pyproject.toml --extra all --group dev --universal --python-version 3.11 \
		--upgrade --no-header --no-annotate --quiet --output-file constraints.txt

# uv installs several times faster than pip. It trusts the system's certificates, as pip does.
UV := $(BIN)/uv --system-certs

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv --constraint constraints.txt

$(READY): pyproject.toml constraints.txt | $(BIN)/uv
	$(UV) pip install --python $(BIN)/python --quiet --compile-bytecode \
		--constraint constraints.txt --editable ".[all]" --group dev
	touch $@
