LABEL_STUDIO := 1.23.2
PYTHON := $(shell cat .python-version)
UV := $(or $(shell command -v uv),.tools/uv/bin/uv)
BIN := .venv/bin
STUDIO := .tools/label-studio/$(LABEL_STUDIO)

# The environments are installed concurrently. Python caches the bytecode of what is imported: the source, and a
# small part of the two tool environments, which are therefore not compiled on installation.
MAKEFLAGS += --jobs=2
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint setup lock redis test-programs wheel

demo: setup  ## make demo DATA=directory replays a dataset
	$(BIN)/python -m demo $(if $(DATA),--data $(DATA)) $(ARGS)

test: setup test-programs wheel
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed $(STUDIO) redis
	@$(BIN)/python -c 'import tests.support.servers; tests.support.servers.create_blank_database()'

.tools/uv/bin/uv:
	python3 -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv

.venv/installed: requirements-dev.txt pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv --requirements requirements-dev.txt --editable .
	touch $@

# Label Studio pins its own rq, redis and numpy, so it has an environment to itself.
# That numpy has no build for Python 3.14; uv finds or downloads an older one.
$(STUDIO): | $(UV)
	$(UV) venv --quiet --clear --python '>=3.11,<3.14' .tools/label-studio
	$(UV) pip install --quiet --python .tools/label-studio label-studio==$(LABEL_STUDIO)
	touch $@

# The extra `ml` pins old packages, so it too has an environment to itself. Tests run the wheel there.
wheel: | $(UV)
	$(UV) build --quiet --wheel --clear --out-dir .tools/wheel
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .tools/ml
	grep -v '^jinja2=' requirements.txt > .tools/wheel/constraints.txt
	$(UV) pip install --quiet --python .tools/ml --constraints .tools/wheel/constraints.txt \
		--reinstall-package label-triage "$$(echo .tools/wheel/*.whl)[ml]"
	$(UV) pip install --quiet --python .tools/ml --upgrade flask

redis:
	@tools/install.sh redis-server

# In sequence, since a package manager holds a lock.
test-programs: redis
	@tools/install.sh chromium
	@tools/install.sh rclone

lock: | $(UV)  ## pins the latest versions
	$(UV) pip compile --quiet --universal --python-version $(PYTHON) --no-header --no-annotate pyproject.toml \
		--upgrade --extra vision --extra media --group dev --output-file requirements-dev.txt
	$(UV) pip compile --quiet --universal --python-version $(PYTHON) --no-header --no-annotate pyproject.toml \
		--constraints requirements-dev.txt --output-file requirements.txt
