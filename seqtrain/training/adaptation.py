"""Adapting an LF-MMI model to one speaker, by training it a little more on its own hypotheses.

The hypotheses come from clean features and a language model, and the model must find them again through SpecAugment
and dropout with a phone bigram alone. So it learns from them, although it made them itself.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from seqtrain.criteria.adapter import as_criterion
from seqtrain.criteria.lfmmi import LatticeFreeMmi
from seqtrain.criteria.objective import Objective, Supervisions
from seqtrain.criteria.term import Term
from seqtrain.data.sources import Sources
from seqtrain.engines.engine import Engine
from seqtrain.engines.loading import Runnable, open_engine
from seqtrain.engines.settings import OptimiserSettings
from seqtrain.engines.window import Utterance
from seqtrain.features.spec_augment import SpecAugmentSettings, spec_augment
from seqtrain.fsa.graph import Graph
from seqtrain.graphs.compiler import training_graph
from seqtrain.graphs.lang import Lang
from seqtrain.kaldi.transitions import TransitionModel
from seqtrain.model.model import Model
from seqtrain.runtime.ranks import Ranks
from seqtrain.streams.plan import plan_epoch
from seqtrain.training.config import Config, TrainingSettings
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip

_CONFIG = Config(
    masking=SpecAugmentSettings(time_share=0.2, bands=2),
    optimiser=OptimiserSettings(learning_rate=3e-4, weight_decay=0.0),
    training=TrainingSettings(epochs=4, window_utterances=4, window_frames=2000),
)
_OUTPUT_L2 = 5e-5


class Hypothesis(NamedTuple):
    features: Floats  # [stored frames, dim], after CMVN
    words: list[str]


@dataclass(frozen=True)
class ChainGraphs:
    """What LF-MMI needs of a graph folder."""

    lang: Lang
    transitions: TransitionModel
    denominator: Graph


class Adapter:
    """Changes the weights of the model's scorer, in place."""

    def __init__(self, model: Model[Runnable], graphs: ChainGraphs, threads: int) -> None:
        self._model = model
        self._lang = graphs.lang
        self._numerators: dict[str, Graph] = {}  # by key, of the utterance that is being prepared
        sources = Sources.of(
            model.scorer.outputs,
            transition_model=graphs.transitions,
            den_graph=graphs.denominator,
            num_graphs=self._numerators,
        )
        criterion = LatticeFreeMmi(sources, output_l2=_OUTPUT_L2)
        self._objective = Objective([Term("lfmmi", 1.0, as_criterion(criterion))], model.normalisation)
        self._settings = _CONFIG.engine_settings(1, threads)

    @contextmanager
    def adapted_to(self, hypotheses: Mapping[str, Hypothesis]) -> Iterator[None]:
        """Train on one speaker's utterances, and put the old weights back afterwards."""
        with open_engine(self._model.scorer, self._objective, self._settings) as engine:
            before = engine.state()
            self._train(engine, hypotheses)
            yield
            engine.load_state(before)

    def _train(self, engine: Engine, hypotheses: Mapping[str, Hypothesis]) -> None:
        front_end = self._model.front_end
        training = _CONFIG.training
        frames = {key: self._model.output_frames(len(each.features)) for key, each in hypotheses.items()}
        prepared = {key: self._prepare(key, each.words, frames[key]) for key, each in hypotheses.items()}
        usable = {key: supervisions for key, supervisions in prepared.items() if not isinstance(supervisions, Skip)}
        keys = list(usable)
        lengths = [frames[key] for key in keys]
        rng = np.random.default_rng(training.seed)

        def load(key: str) -> Utterance:
            inputs = front_end.inputs(spec_augment(hypotheses[key].features, _CONFIG.masking, rng))
            return Utterance(key, inputs, usable[key], noise_key=int(rng.integers(1 << 31)))

        limits = training.window_utterances, training.window_frames
        plan = [*chain(*(plan_epoch(lengths, *limits, training.seed, epoch) for epoch in range(training.epochs)))]
        for index, members in enumerate(plan):
            engine.step([load(keys[i]) for i in members], (index + 0.5) / len(plan), Ranks())

    def _prepare(self, key: str, words: list[str], frames: int) -> Supervisions | Skip:
        self._numerators.clear()
        self._numerators[key] = training_graph(self._lang, words)
        return self._objective.prepare(key, frames)
