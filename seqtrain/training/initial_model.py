"""The model that a run starts from."""

import logging
from dataclasses import replace

import numpy as np

from seqtrain.criteria.lattice import ACOUSTIC_SCALE
from seqtrain.criteria.protocol import Criterion
from seqtrain.data.feature_reader import FeatureReader
from seqtrain.data.sources import Sources
from seqtrain.engines.loading import Runnable, copy_scorer, new_scorer
from seqtrain.engines.output_layer import with_new_output
from seqtrain.features.cmvn import mean_and_deviation, statistics
from seqtrain.features.extraction import recorded_extraction
from seqtrain.features.frame_shift import frame_shift_of
from seqtrain.features.front_end import FrontEnd, expand
from seqtrain.graphs.phone_set import names_of_outputs
from seqtrain.model.model import Model
from seqtrain.model.stored_module import StoredModule
from seqtrain.runtime.device import Device
from seqtrain.runtime.ranks import Ranks
from seqtrain.scorers.network import Network
from seqtrain.training.config import Config
from seqtrain.training.corpus import Corpus
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip

log = logging.getLogger(__name__)

_SAMPLED_UTTERANCES = 500


def random_scorer(config: Config, dim: int, sources: Sources, gpu: Device | None) -> Runnable:
    """Make a scorer for stored features of `dim` columns."""
    inputs = config.features.output_dim(dim)
    names = names_of_outputs(sources.units)
    scorer = new_scorer(config.scorer, inputs, sources.num_outputs, config.training.seed, gpu, names)
    if config.features.subsampling > 1 and scorer.subsampling.stride > 1:
        strides = config.features.subsampling, scorer.subsampling.stride
        log.warning("the front end subsamples by %d and the scorer by %d more; see --subsampling", *strides)
    return scorer


def given_scorer(
    given: Model[Network | StoredModule], config: Config, sources: Sources, gpu: Device | None
) -> Runnable:
    """Copy the scorer of --init, with a new output layer if that is wanted."""
    scorer = copy_scorer(given, config.scorer, gpu)
    if not config.fine_tuning.new_output:
        return scorer
    return with_new_output(scorer, sources.num_outputs, config.training.seed, gpu, names_of_outputs(sources.units))


def suited_to(
    main: Criterion[object], model: Model[Runnable], corpus: Corpus, sources: Sources, ranks: Ranks, is_new: bool
) -> Model[Runnable]:
    """Record what the outputs will mean, which the main criterion decides."""
    settings = sources.settings
    learns_labels = main.takes_logits and "labels" in main.reads and bool(settings.labels or sources.units)
    learns_posteriors = bool(settings.alignments) and "alignments" in main.reads and (is_new or main.takes_logits)
    if learns_labels:
        model = replace(model, softmax=True, has_blank=True, log_priors=None, acoustic_scale=1.0)
    elif learns_posteriors:
        scale = ACOUSTIC_SCALE if model.log_priors is None else model.acoustic_scale
        log_priors = _log_priors(corpus, sources, ranks)
        model = replace(model, softmax=True, has_blank=False, log_priors=log_priors, acoustic_scale=scale)
    elif main.takes_logits:
        model = replace(model, softmax=True)

    if main.acoustic_scale is not None:
        model = replace(model, acoustic_scale=float(main.acoustic_scale))
    if sources.transitions is not None:
        model = replace(model, pdf_of_id=sources.transitions.pdf)
    if model.named_outputs is None:
        model = replace(model, phone_set=sources.phone_set)
    return model


def front_end_for(corpus: Corpus) -> FrontEnd:
    """Estimate the shift and scale that give each input zero mean and unit variance, from a sample."""
    reader = corpus.reader
    settings = reader.settings
    if not isinstance(reader, FeatureReader):
        return FrontEnd.of_waveform(settings)
    keys = list(corpus.lengths)
    sample = map(reader.read, keys[:: 1 + len(keys) // _SAMPLED_UTTERANCES])
    stats = np.sum([statistics(expand(each, settings)) for each in sample if not isinstance(each, Skip)], axis=0)
    mean, deviation = mean_and_deviation(stats)
    is_constant = deviation <= 1e-6 * (1 + np.abs(mean))
    extraction = recorded_extraction(reader.data)
    assert reader.dim is not None
    return FrontEnd(
        settings=settings,
        dim=reader.dim,
        shift=-mean.astype(np.float32),
        scale=(1 / np.where(is_constant, 1, deviation)).astype(np.float32),
        global_stats=reader.global_stats if settings.has_global_cmvn else None,
        extraction=extraction,
        other_frame_shift=None if extraction else frame_shift_of(reader.data),
    )


def _log_priors(corpus: Corpus, sources: Sources, ranks: Ranks) -> Floats:
    """Count the aligned pdfs. Each count is raised by a half.

    A pdf that never occurs gets the mean prior. Dividing its posterior by a tiny one would make it win everywhere.
    """
    counts = np.zeros(sources.num_outputs)
    for key, length in ranks.share(list(corpus.lengths.items())):
        pdfs = sources.alignment(key, length)
        if not isinstance(pdfs, Skip):
            counts += np.bincount(pdfs, minlength=len(counts))
    ranks.sum(counts)
    if unseen := np.count_nonzero(counts == 0):
        hint = "; transition-ids need --transition-model" if counts[0] == 0 and sources.transitions is None else ""
        log.warning("%d of %d outputs never occur in the alignments%s", unseen, len(counts), hint)
    smoothed = counts + 0.5
    priors = np.where(counts == 0, 1 / len(counts), smoothed / smoothed.sum())
    return np.log(priors).astype(np.float32)
