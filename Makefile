PYTHON ?= python3
BIN := .venv/bin
RUN ?= runs/quickstart
OUT ?= speed.json
KILLS ?= 20

.PHONY: quickstart test lint bench offline soak requirements

quickstart: .venv/installed
	$(BIN)/dream-jax train --config=quickstart --data=sample --workdir="$(RUN)"
	$(BIN)/dream-jax evaluate --config=dsw --data=sample --output="$(RUN)-baseline" >/dev/null
	$(BIN)/dream-jax evaluate --checkpoint="$(RUN)" --data=sample --output="$(RUN)/dev"
	@cat examples/questions.json
	$(BIN)/dream-jax predict --checkpoint="$(RUN)" --data=examples/questions.json
	$(BIN)/dream-jax report --predictions="$(RUN)/dev,$(RUN)-baseline" --data=sample \
		--output="$(RUN)/report.html"
	@echo
	@echo "Open $(RUN)/report.html in a browser. To fine-tune on real DREAM, in about an hour:"
	@echo "  $(BIN)/dream-jax train --config=cpu --data=dream --workdir=runs/cpu"

test: .venv/dev
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy dream_jax benchmarks examples

bench: .venv/harness
	$(if $(DATA),,$(error Name a folder with DREAM's JSON files: make bench DATA=folder))
	$(BIN)/python -m benchmarks.speed --data="$(DATA)" --output="$(OUT)" $(if $(PARTS),--parts=$(PARTS))

# For a GPU machine with no network, which has Python 3.12, JAX 0.11, optax, PyTorch, transformers
# and PEFT. It may lack these packages, or hold a release that we cannot use. There, run
#   PYTHONPATH=offline python3 -m benchmarks.gpu --data=offline/dream --output=gpu.json
PACKED := etils importlib-resources orbax-checkpoint platformdirs protobuf rapidfuzz tensorboardx
offline:
	$(if $(DATA),,$(error Name a folder with DREAM's JSON files: make offline DATA=folder))
	rm -rf offline
	@# Flax before 0.12.10 fails to import under JAX 0.11.2. An older pip would judge each package's
	@# need of Python by its own version, and not by the one that we name.
	$(PYTHON) -m pip install --quiet --no-deps --no-compile --target offline --only-binary=:all: \
		--python-version 3.12 --ignore-requires-python \
		--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 \
		flax==0.12.10 $(foreach name,$(PACKED),$(shell grep -o '^$(name)==[^ ]*' requirements.txt))
	mkdir offline/dream
	cp $(foreach split,train dev test,"$(DATA)/$(split).json") offline/dream

soak: .venv/installed
	$(BIN)/python -m benchmarks.soak --kills=$(KILLS)

# Needs uv. Keeps the versions that are already pinned, where pyproject.toml still allows them.
requirements:
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml -o requirements.txt
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		--group dev -c requirements.txt -o requirements-dev.txt

# pip would compile the bytecode on one core, which is most of an install's time.
.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --no-deps -r requirements.txt -e .
	-@$(BIN)/python -m compileall -qq -j0 -x '/tests/' .venv/lib dream_jax
	touch $@

.venv/dev: .venv/installed requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps -r requirements-dev.txt
	touch $@

.venv/torch: .venv/installed
	$(BIN)/pip install --quiet -c requirements.txt torch==2.13.0 transformers==5.27.1 peft==0.22.0
	touch $@

.venv/harness: .venv/torch
	$(BIN)/pip install --quiet -c requirements.txt lm_eval==0.4.13 torch==2.13.0 transformers==5.27.1
	touch $@

# JAX starts libtpu wherever it can import it, so libtpu gets an environment of its own.
.venv-tpu: pyproject.toml requirements.txt
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet -c requirements.txt -e ".[tpu]"
	touch $@

# NVIDIA's compiler, for `compile --topology=h100:1`. It needs no GPU and no driver.
.venv-cuda: pyproject.toml requirements.txt
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet --no-compile --no-deps -r requirements.txt -e .
	jaxlib=$$($@/bin/pip freeze | sed -n 's/^jaxlib==//p') && $@/bin/pip install --quiet \
		--no-compile jax-cuda12-plugin==$$jaxlib jax-cuda12-pjrt==$$jaxlib \
		$(foreach part,cuda-nvcc cuda-runtime cuda-nvrtc cublas cudnn,nvidia-$(part)-cu12)
	touch $@
