# `make paper` and `make test` set up all that they need inside the checkout.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export OMP_NUM_THREADS := 1
QUARTO_VERSION := 1.9.38

STAGE := _build/site
SHELF := $(CURDIR)/_build/reference
RECOMPUTED := RELCOMP_REFERENCE="$(SHELF)" RELCOMP_RUN=

# On Linux, pip's usual torch brings gigabytes of CUDA, which nothing here needs. TORCH=cuda takes it all the same.
TORCH ?= cpu
PINNED_TORCH := $(shell grep '^torch==' constraints.txt)
PIP_INSTALL := "$(BIN)/pip" install --quiet --constraint constraints.txt

# Quarto: a recent one on PATH, else conda-forge's, else the one that pip builds.
CONDA := $(firstword $(shell command -v micromamba) $(shell command -v mamba) $(shell command -v conda))
GET_QUARTO := $(if $(shell quarto --version 2>/dev/null | grep -E '^(1\.(9|[1-9][0-9])|[2-9])\.'),,.venv/bin/quarto)

.PHONY: paper test check install export serve preview lab page site pages stage render figures

paper: install  ## Recompute from the stored weights, and render the site, the paper and the figures. RUN=DIR uses your run.
	$(MAKE) -s -j 2 site

test: install .venv/oldest  ## Everything: the checks and the render, side by side, and then pytest.
	$(MAKE) -j 2 check site
	"$(BIN)/pytest" -n 2 --dist worksteal
	PYTHONPATH=.venv/oldest "$(BIN)/pytest" -q tests/test_language_models.py -k "capped or byte_level or hub or adapter"

check: .venv/installed  ## Lint, types, the import rule, the export, and every notebook's tests.
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	"$(BIN)/pytest" -q tests/test_notebooks.py
	"$(BIN)/nbdev_test" --n_workers 2

install: .venv/installed $(GET_QUARTO)

export: .venv/installed  ## After editing a notebook.
	"$(BIN)/ruff" format -q
	"$(BIN)/nbdev_clean"
	"$(BIN)/nbdev_export"

serve:  ## Serve the built site, which the live model needs.
	$(PYTHON) -m http.server --bind 127.0.0.1 --directory _site 8000

preview: install  ## Serve the site, and render each page again when you save it.
	test -d _build/figures || $(MAKE) paper
	$(MAKE) -s stage
	"$(BIN)/python" -m web.build --watch & trap "kill $$!" EXIT INT TERM; quarto preview $(STAGE) $(ARGS)

lab: .venv/bin/jupyter-lab  ## Open the notebooks in JupyterLab.
	"$(BIN)/jupyter-lab" nbs/index.ipynb --ServerApp.root_dir="$(CURDIR)"

page: install stage  ## Render one PAGE, such as nbs/index.ipynb, with no sidebar, into _build/site/_site. With paper/paper.qmd, TO=typst makes only the PDF.
	sed '/^  sidebar:/,/^$$/d' _quarto.yml > $(STAGE)/_quarto.yml
	"$(BIN)/python" -m web.build "$(PAGE)"
	quarto render "$(STAGE)/$(basename $(PAGE:nbs/%=%)).ipynb" --log-level warning $(if $(TO),--to $(TO))

# The steps of `make paper`. Quarto uses one core, so the figures are drawn meanwhile.
site: render figures
	rm -rf _site && cp -R $(STAGE)/_site _site && cp -R _build/figures _site/figures
	"$(BIN)/pytest" -q --noconftest --tb short tests/test_links.py
	@echo "The site is _site/index.html, the paper _site/paper/paper.pdf, and the figures are in _site/figures."

pages:
	rm -rf _build && mkdir _build
	"$(BIN)/python" -m web.references "$(SHELF)" "$(RUN)" > _build/banner.md
	$(MAKE) -s stage
	$(RECOMPUTED) RELCOMP_OWN_RUN="$$(cat _build/banner.md)" "$(BIN)/python" -m web.build

stage:
	mkdir -p $(STAGE)/paper
	cp -R web/assets _quarto.yml $(STAGE)
	cp $(filter-out %.qmd,$(wildcard paper/*.*)) $(STAGE)/paper

render: pages
	quarto render $(STAGE) --log-level warning

figures: pages
	$(RECOMPUTED) "$(BIN)/relcomp" figures --out _build/figures > /dev/null

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
ifeq ($(TORCH) $(shell uname),cpu Linux)
	$(PIP_INSTALL) --no-deps "$(PINNED_TORCH)+cpu" 2> /dev/null \
	  || { $(PIP_INSTALL) uv && "$(BIN)/uv" pip install --quiet --python "$(BIN)/python" --no-deps --torch-backend cpu "$(PINNED_TORCH)"; } \
	  || echo "No CPU build of torch could be had, so pip takes the usual one."
endif
	$(PIP_INSTALL) --editable ".[dev]"
	touch $@

# The oldest transformers that we allow, since earlier ones ran some models wrongly.
.venv/oldest: .venv/installed
	rm -rf $@
	"$(BIN)/pip" install --quiet --no-deps --target $@ "$$(grep -o 'transformers>=[0-9.]*' pyproject.toml | tr '>' '=')"

.venv/bin/jupyter-lab: | .venv/installed
	$(PIP_INSTALL) jupyterlab

ifeq ($(CONDA),)
.venv/bin/quarto: | .venv/installed
	"$(BIN)/pip" install --quiet quarto-cli==$(QUARTO_VERSION)
else
.venv/bin/quarto: | .venv/installed .quarto-env/bin/quarto
	printf '#!/bin/sh\nexec "%s" run -p "%s" "%s" "$$@"\n' "$(CONDA)" "$(CURDIR)/.quarto-env" "$(CURDIR)/.quarto-env/bin/quarto" > $@
	chmod +x $@
endif

.quarto-env/bin/quarto:
	"$(CONDA)" create --yes --quiet --prefix "$(CURDIR)/.quarto-env" --override-channels --channel conda-forge quarto=$(QUARTO_VERSION)
