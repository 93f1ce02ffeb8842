"""Adapting an LF-MMI model to one speaker, by training it a little more on its own hypotheses.

The hypotheses come from clean features and a language model, and the model must find them again through SpecAugment
and dropout with a phone bigram alone. So it learns from them, although it made them itself.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqtrain.criteria.adapter import as_criterion
from seqtrain.criteria.lfmmi import LatticeFreeMmi
from seqtrain.criteria.objective import Objective, Supervisions
from seqtrain.criteria.term import Term
from seqtrain.engines.engine import Engine
from seqtrain.engines.loading import open_engine
from seqtrain.engines.settings import EngineSettings, OptimiserSettings
from seqtrain.engines.window import Utterance
from seqtrain.features.spec_augment import SpecAugmentSettings, spec_augment
from seqtrain.fsa.graph import Graph
from seqtrain.graphs.compiler import training_graph
from seqtrain.graphs.lang import DENOMINATOR_GRAPH, RECORD, TRANSITION_MODEL, load_lang
from seqtrain.kaldi.fsts import read_graph
from seqtrain.kaldi.transitions import read_transition_model
from seqtrain.model.model import Model
from seqtrain.runtime.ranks import Ranks
from seqtrain.scorers.building import Runnable
from seqtrain.streams.plan import plan_epoch
from seqtrain.supervision.sources import Sources
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip

FRAMES_OF_A_SPEAKER = 120_000  # as they are stored

_MASKING = SpecAugmentSettings(time_share=0.2, bands=2)
_OPTIMISER = OptimiserSettings(learning_rate=3e-4, weight_decay=0.0)
_EPOCHS = 4
_WINDOW_UTTERANCES = 4
_WINDOW_FRAMES = 2000
_OUTPUT_L2 = 5e-5


class Hypothesis(NamedTuple):
    features: Floats  # [stored frames, dim], after CMVN
    words: list[str]


class Adapter:
    """Changes the weights of the model's scorer, in place. `folder` is the graph's."""

    def __init__(self, model: Model[Runnable], folder: Path, threads: int) -> None:
        outputs = model.outputs
        if outputs.softmax:
            raise InputError(f"--adapt needs an LF-MMI model, and {outputs.origin} is none")
        if model.front_end.settings.takes_waveform:
            raise InputError(f"--adapt is for a small model on stored features, and {outputs.origin} takes waveforms")
        for name in (RECORD, DENOMINATOR_GRAPH):
            if not (folder / name).is_file():
                raise InputError(f"--adapt needs {folder / name}; build the graph with `seqtrain graph --data`")
        self._lang = load_lang(folder)
        if outputs.phone_set not in (None, self._lang.phone_set):
            raise InputError(
                f"--adapt needs all the phones of {outputs.origin} in {folder}; use `seqtrain lang --model`"
            )
        self._model = model
        self._numerators: dict[str, Graph] = {}  # by key, of the utterance that is being prepared
        sources = Sources.of(
            outputs.count,
            transition_model=read_transition_model(str(folder / TRANSITION_MODEL)),
            den_graph=read_graph(folder / DENOMINATOR_GRAPH),
            num_graphs=self._numerators,
        )
        criterion = LatticeFreeMmi(sources, output_l2=_OUTPUT_L2)
        self._objective = Objective([Term("lfmmi", 1.0, as_criterion(criterion))], outputs)
        self._settings = EngineSettings(
            _OPTIMISER, _WINDOW_UTTERANCES, streams=32, chunk_frames=1000, tape_bytes=1 << 29, threads=threads
        )

    @contextmanager
    def adapted_to(self, hypotheses: Mapping[str, Hypothesis]) -> Iterator[None]:
        """Train on one speaker's utterances, and put the old weights back afterwards."""
        with open_engine(self._model.scorer, self._objective, self._settings) as engine:
            before = engine.state()
            try:
                self._train(engine, hypotheses)
                yield
            finally:
                engine.load_state(before)

    def _train(self, engine: Engine, hypotheses: Mapping[str, Hypothesis]) -> None:
        front_end = self._model.front_end
        frames = {key: self._model.output_frames(len(each.features)) for key, each in hypotheses.items()}
        prepared = {key: self._prepare(key, each.words, frames[key]) for key, each in hypotheses.items()}
        usable = {key: supervisions for key, supervisions in prepared.items() if not isinstance(supervisions, Skip)}
        keys = list(usable)
        lengths = [frames[key] for key in keys]
        rng = np.random.default_rng(0)

        def load(key: str) -> Utterance:
            inputs = front_end.inputs(spec_augment(hypotheses[key].features, _MASKING, rng))
            return Utterance(key, inputs, usable[key], noise_key=int(rng.integers(1 << 31)))

        plan = [
            *chain(*(plan_epoch(lengths, _WINDOW_UTTERANCES, _WINDOW_FRAMES, 0, epoch) for epoch in range(_EPOCHS)))
        ]
        for index, members in enumerate(plan):
            engine.step([load(keys[i]) for i in members], (index + 0.5) / len(plan), Ranks())

    def _prepare(self, key: str, words: list[str], frames: int) -> Supervisions | Skip:
        self._numerators.clear()
        self._numerators[key] = training_graph(self._lang, words)
        return self._objective.prepare(key, frames)
