"""The model that a run starts from."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from seqtrain.criteria.lattice import ACOUSTIC_SCALE
from seqtrain.criteria.objective import Term
from seqtrain.data.sources import Sources
from seqtrain.engines.running import copied_scorer, new_scorer
from seqtrain.features.cmvn import mean_and_deviation, statistics
from seqtrain.features.extraction import recorded_extraction
from seqtrain.features.front_end import FrontEnd, expand
from seqtrain.model.model import Model
from seqtrain.runtime.ranks import Ranks
from seqtrain.training.config import Config
from seqtrain.training.corpus import Corpus
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip

log = logging.getLogger(__name__)

_SAMPLED_UTTERANCES = 500


def initial_model(
    config: Config, corpus: Corpus, sources: Sources, main: Term, given: Model | None, ranks: Ranks
) -> Model:
    """Random, or a copy of the given one. What the outputs mean is set by the main criterion."""
    settings = sources.settings
    reads = getattr(main.criterion, "reads", ("labels", "alignments"))
    has_blank = main.takes_logits and "labels" in reads and bool(settings.labels or sources.units)
    if given is None:
        if settings.lattices:
            log.warning("lattice training starts from random weights; it is meant to follow `ce`, with --init")
        front_end = _front_end(corpus)
        scorer = new_scorer(config.scorer, len(front_end.shift), sources.num_outputs, config.training.seed)
        model = Model(front_end, scorer, 1.0, softmax=False, units=sources.units)
    else:
        model = replace(given, scorer=copied_scorer(given.scorer, config.scorer))

    changes: dict[str, Any] = {}
    if has_blank:
        changes = {"softmax": True, "has_blank": True, "log_priors": None, "acoustic_scale": 1.0}
    elif settings.alignments and "alignments" in reads and (given is None or main.takes_logits):
        scale = given.acoustic_scale if given and given.log_priors is not None else ACOUSTIC_SCALE
        changes = {
            "softmax": True,
            "has_blank": False,
            "log_priors": _log_priors(corpus, sources, ranks),
            "acoustic_scale": scale,
        }
    elif main.takes_logits:
        changes = {"softmax": True}
    elif "den_graph" in reads:
        changes = {"acoustic_scale": 1.0}
    if hasattr(main.criterion, "acoustic_scale"):
        changes["acoustic_scale"] = float(main.criterion.acoustic_scale)
    if sources.transitions is not None:
        changes["pdf_of_id"] = sources.transitions.pdf
    return replace(model, **changes)


def _front_end(corpus: Corpus) -> FrontEnd:
    reader = corpus.reader
    keys = list(corpus.lengths)
    settings = reader.settings
    sample = map(reader.normalised, keys[:: 1 + len(keys) // _SAMPLED_UTTERANCES])
    stats = np.sum([statistics(expand(each, settings)) for each in sample if not isinstance(each, Skip)], axis=0)
    mean, deviation = mean_and_deviation(stats)
    scale = 1 / np.where(deviation > 1e-6 * (1 + np.abs(mean)), deviation, 1)  # a constant column stays as it is
    is_global = settings.cmvn != "none" and settings.cmvn_scope == "global"
    assert reader.dim is not None
    shift = -mean.astype(np.float32)
    global_stats = reader.global_stats if is_global else None
    return FrontEnd(
        settings, reader.dim, shift, scale.astype(np.float32), global_stats, recorded_extraction(reader.data)
    )


def _log_priors(corpus: Corpus, sources: Sources, ranks: Ranks) -> Floats:
    """Each count is raised by a half, so a pdf that never occurs still has a finite prior."""
    counts = np.zeros(sources.num_outputs)
    for key, length in ranks.share(list(corpus.lengths.items())):
        if not isinstance(pdfs := sources.alignment(key, length), Skip):
            counts += np.bincount(pdfs, minlength=len(counts))
    ranks.sum(counts)
    if unseen := np.count_nonzero(counts == 0):
        hint = "; transition-ids need --transition-model" if counts[0] == 0 and sources.transitions is None else ""
        log.warning("%d of %d outputs never occur in the alignments%s", unseen, len(counts), hint)
    return np.log((counts + 0.5) / (counts + 0.5).sum()).astype(np.float32)
