PYTHON ?= python3
SHARED ?= ../shared
WORK ?= work
WHEELS ?= wheels
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

.PHONY: demo test lint bench bench-gpu bench-scale bench-text bench-vocabulary bench-recognition bench-pretrained bench-untidy an4-kaldi an4 mini-librispeech sequence-training speechocean762 gpu-wheels gpu-packages check-gpu oracles

demo: $(VENV)/.core
	$(VENV)/bin/seqtrain demo

# The tests start hundreds of processes, and each would compile the source again where Python may not write bytecode.
test: $(VENV)/.dev
	$(VENV)/bin/python -m compileall -q seqtrain
	$(VENV)/bin/pytest --numprocesses 2 --dist worksteal

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# The allocator settings spare the peers the page faults that would slow them by up to 2.5 times.
# ONLY names some groups of rows; `make oracles` adds Kaldi.
bench: $(VENV)/.peers
	SHARED=$(SHARED) MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 MALLOC_ARENA_MAX=1 \
		$(VENV)/bin/python -m benchmarks $(ONLY)

# The GPU's targets need a Python that has PyTorch for CUDA and numba-cuda. These wheels have all else.
# Make them beforehand for a machine with no network, whose Python is GPU_PYTHON.
GPU_PYTHON ?= $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
gpu-wheels:
	rm -rf $(WHEELS)
	$(PYTHON) -m pip download --quiet --dest $(WHEELS) --python-version $(GPU_PYTHON) --only-binary :all: \
		cffi msgspec pytest rich threadpoolctl typer
	$(PYTHON) -m pip download --quiet --dest $(WHEELS) --python-version $(GPU_PYTHON) --only-binary :all: --no-deps \
		soundfile soxr
	$(PYTHON) -m pip wheel --quiet --wheel-dir $(WHEELS) --no-deps . kaldiio==2.18.1

$(WHEELS):
	$(MAKE) gpu-wheels

WITH_THE_WHEELS := PYTHONPATH=$(CURDIR):$(abspath $(WORK))/gpu $(PYTHON)
gpu-packages: | $(WHEELS)
	$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target $(WORK)/gpu $(WHEELS)/*.whl

check-gpu: gpu-packages
	$(WITH_THE_WHEELS) -m benchmarks.gpu
	$(WITH_THE_WHEELS) -m pytest tests/cuda/test_devices.py tests/cuda/test_on_a_gpu.py

bench-gpu: gpu-packages
	$(WITH_THE_WHEELS) -m benchmarks.gpu
	$(WITH_THE_WHEELS) -m benchmarks.gpu_training

# CORPUS is plain text; docs/text.md says which.
bench-text: $(VENV)/.peers
	CORPUS=$(abspath $(CORPUS)) $(VENV)/bin/python -m benchmarks glove topics

bench-scale: $(VENV)/.dev
	SHARED=$(SHARED) $(VENV)/bin/python -m benchmarks large-corpora long-utterances ranks bmuf

# It needs `make sequence-training` first. The peers are Kaldi, and Debian's package irstlm.
bench-vocabulary: $(VENV)/.dev
	SHARED=$(SHARED) RECIPE=$(WORK)/sequence_training $(VENV)/bin/python -m benchmarks lm graph trigram hour large-lm on-the-fly

# It needs `make mini-librispeech` first.
bench-recognition: $(VENV)/.dev
	RECIPE=$(WORK)/mini_librispeech $(VENV)/bin/python -m benchmarks joined loose-transcripts long-recordings outside onnx

# TORCHAUDIO names a Python that has torchaudio 2.9, which does not go with our PyTorch.
bench-pretrained: $(VENV)/.peers
	SHARED=$(SHARED) $(VENV)/bin/python -m benchmarks --work $(WORK)/bench \
		rnnt tdt joint built-in-transducer same-words parakeet hotwords pyctcdecode long-lists open-vocabulary grammar

bench-untidy: $(VENV)/.dev $(VENV)/.hf
	SHARED=$(SHARED) $(VENV)/bin/python -m benchmarks --work $(WORK)/bench subtitles swapped teacher video

an4-kaldi: $(VENV)/.core
	recipes/seeds.sh egs/an4_kaldi/run.sh $(SHARED)/kaldi-an4 $(WORK)/an4_kaldi 0 1 2
	cp $(WORK)/an4_kaldi/RESULTS.md egs/an4_kaldi/RESULTS.md

an4: $(VENV)/.dev
	recipes/seeds.sh egs/an4/run.sh $(SHARED)/an4 $(WORK)/an4 0 1 2
	cp $(WORK)/an4/RESULTS.md egs/an4/RESULTS.md

mini-librispeech: $(VENV)/.dev
	egs/mini_librispeech/run.sh $(SHARED)/mini-librispeech $(WORK)/mini_librispeech
	cp $(WORK)/mini_librispeech/RESULTS.md egs/mini_librispeech/RESULTS.md

sequence-training: $(VENV)/.dev
	egs/mini_librispeech/sequence_training.sh $(SHARED)/mini-librispeech $(WORK)/sequence_training
	cp $(WORK)/sequence_training/RESULTS.md egs/mini_librispeech/SEQUENCE_TRAINING.md

speechocean762: $(VENV)/.hf
	egs/speechocean762/run.sh $(SHARED)/speechocean762 $(WORK)/speechocean762
	cp $(WORK)/speechocean762/RESULTS.md egs/speechocean762/RESULTS.md

# What many tests compare against: PyTorch, transformers, lhotse, Kaldi and the programs of wav.scp; and numba-cuda,
# for its simulator and compiler. Without them those tests skip.
oracles: $(VENV)/.cuda $(VENV)/.hf $(VENV)/.lhotse .kaldi/.installed .converters/.installed

.kaldi/.installed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.kaldi --channel conda-forge 'kaldi=5.5.1172=cpu*'
	touch $@

.converters/.installed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.converters --channel conda-forge sox libflac 'ffmpeg=*=lgpl*'
	touch $@

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable '.[dev]'
	touch $@

$(VENV)/.torch: $(VENV)/.core
	$(VENV)/bin/pip install --quiet torch==2.13.0
	touch $@

$(VENV)/.peers: $(VENV)/.hf $(VENV)/.dev
	$(VENV)/bin/pip install --quiet optax gensim tomotopy pygtrie
	$(VENV)/bin/pip install --quiet --no-deps pyctcdecode  # it asks for numpy 1, and works with 2
	touch $@

$(VENV)/.cuda: $(VENV)/.torch
	$(VENV)/bin/pip install --quiet --editable '.[cuda]'
	touch $@

$(VENV)/.hf: $(VENV)/.torch
	$(VENV)/bin/pip install --quiet --editable '.[hf]'
	touch $@

# lhotse imports urllib3, but does not ask for it.
$(VENV)/.lhotse: $(VENV)/.torch
	$(VENV)/bin/pip install --quiet lhotse urllib3
	touch $@
