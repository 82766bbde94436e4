# Open3D, pyrealsense2 and scikit-image have no builds for a later Python.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
PACKAGES := $(shell awk '!/^\x23/ { print $$2 }' src/foodscan/system-libraries.txt)
PACKAGES += $(shell $(PYTHON) -c 'import ensurepip' 2>/dev/null || echo $(notdir $(PYTHON))-venv)
PACKAGES += $(shell command -v blender >/dev/null || echo blender python3-numpy)
# The tests check meshes with PyMeshLab, which loads two more system libraries, and open the report in Chromium.
TEST_PACKAGES := libopengl0 libfontconfig1 chromium chromium-driver

# Installs the packages in $(1) that are missing. Without apt, `foodscan doctor` names the missing libraries.
define apt_install
	@command -v apt-get >/dev/null || exit 0; \
	missing=$$(for name in $(1); do dpkg -s $$name 2>/dev/null | grep -q 'ok installed' || echo $$name; done); \
	[ -z "$$missing" ] || { $(SUDO) apt-get update -qq && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $$missing; }
endef

.PHONY: install develop demo test lint

install: .venv/installed
develop: .venv/developing

demo: install
	$(BIN)/foodscan process examples/scans --out dataset

test: develop
	$(BIN)/pytest -q -n auto --dist loadfile

lint: develop
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: .python-version pyproject.toml src/foodscan/system-libraries.txt
	@$(PYTHON) -c '' || { echo 'foodscan requires $(PYTHON): see docs/install.md.'; exit 1; }
	$(call apt_install,$(PACKAGES))
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/developing: .venv/installed
	$(call apt_install,$(TEST_PACKAGES))
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
