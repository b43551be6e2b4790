# Each target sets up what it needs in $(VENV). Pass options with ARGS, such as:
#     make compare ARGS="--scenario small --episodes 32"
PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints-dev.txt
TEST_WORKERS ?= 2
SITE ?= runs/site

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint $(CONSTRAINTS) --editable
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1

.PHONY: schedule train compare site docs test lint

# A short run of SB3's PPO. `tf-gym train ppo` is the whole recipe of the shipped weights.
# Every rollout frees large arrays. glibc is told to keep them, which spares faulting them in again.
train: export MALLOC_MMAP_MAX_ = 0
train: export MALLOC_TRIM_THRESHOLD_ = 1000000000
train: $(VENV)/installed
	$(BIN)/python agents/train_sb3_ppo.py --steps 1200000 $(ARGS)

# A few minutes of PPO on ThunderfieldScheduler-v0.
schedule: $(VENV)/installed
	$(BIN)/python agents/train_scheduler.py $(ARGS)

# Few episodes and two workers keep a first run, which also compiles, under two minutes.
compare: $(VENV)/installed
	$(BIN)/tf-gym compare --episodes 64 --workers 2 \
		--controllers static,all-rack,tuned,dl-amcc,ppo $(ARGS)

# The steps of docs/your-cluster.md. Each run gets a new folder, so that no report is overwritten.
site: $(VENV)/installed
	@set -e; mkdir -p "$(SITE)"; folder=$$(mktemp -d "$(SITE)/XXXXXX"); \
	tf_gym="$(abspath $(BIN))/tf-gym"; cp docs/examples/*.* "$$folder"; cd "$$folder"; \
	"$$tf_gym" import topology topology.conf --nodes 'gpu[01-08]' --into site.toml \
		--set cluster.gpus_per_node=4 --set cluster.rack_uplink_gbps=100; \
	"$$tf_gym" import telemetry gpu-power.csv --into site.toml; \
	"$$tf_gym" calibrate network nccl-one-node.log nccl-three-nodes.log --into site.toml; \
	"$$tf_gym" import trace jobs.txt --service partition=serve --into site.toml; \
	"$$tf_gym" replay --scenario site.toml --schedulers recorded --controllers static --caps 200,250,300 \
		--policy-out policy.toml --tariff tariff.csv --demand-charge 12 --currency EUR --pue 1.3 \
		--feed-kw 22 --site-cap event.csv \
		--report report.html --jobs-out who-pays.csv --power-out power.csv $(ARGS); \
	echo "Open $$folder/report.html"

# The manual as a site, in build/docs. A broken link fails it.
docs: $(VENV)/installed-dev
	$(BIN)/mkdocs build $(ARGS)
	@echo "Open build/docs/index.html. Its search needs a server: $(BIN)/mkdocs serve"

test: $(VENV)/installed-dev
	$(BIN)/python -m tests.compile_kernels
	$(ONE_THREAD) $(BIN)/python -m pytest --numprocesses $(TEST_WORKERS) --dist worksteal $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# pip is the last thing that venv writes, so a set-up that was cut short is done again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else \
	"Thunderfield needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml $(CONSTRAINTS) | $(BIN)/pip
	@echo "Installing Thunderfield into $(VENV). The first time takes a few minutes."
	$(INSTALL) .
	@touch $@

$(VENV)/installed-dev: pyproject.toml $(CONSTRAINTS) | $(BIN)/pip
	@echo "Installing Thunderfield and its test tools into $(VENV). The first time takes a few minutes."
	$(INSTALL) ".[dev]"
	@touch $@ $(VENV)/installed
