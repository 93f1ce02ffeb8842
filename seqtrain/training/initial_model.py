"""The model that a run starts from."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec
import numpy as np

from seqtrain.criteria.protocol import TrainingData
from seqtrain.criteria.term import Term
from seqtrain.engines.inference import score_utterances
from seqtrain.engines.window import Utterance
from seqtrain.features.cmvn import mean_and_deviation, statistics
from seqtrain.features.extraction import recorded_extraction
from seqtrain.features.frame_shift import frame_shift_of
from seqtrain.features.front_end import FrontEnd, expand
from seqtrain.inputs.feature_reader import FeatureReader
from seqtrain.model.model import Model
from seqtrain.runtime.device import Device
from seqtrain.runtime.ranks import Ranks
from seqtrain.scorers.building import Runnable, copy_scorer, new_scorer
from seqtrain.scorers.network import Network
from seqtrain.scorers.output_layer import with_further_heads, with_new_output
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.scorers.stored_module import StoredModule
from seqtrain.supervision.outputs import Outputs
from seqtrain.supervision.sources import Sources
from seqtrain.training.config import Config
from seqtrain.training.corpus import Corpus
from seqtrain.util.arrays import Floats
from seqtrain.util.checksums import checksum, checksum_text
from seqtrain.util.errors import Skip
from seqtrain.util.pages import MappedFiles

log = logging.getLogger(__name__)

_SAMPLED_UTTERANCES = 500


def random_scorer(config: Config, dim: int, outputs: Outputs, gpu: Device | None) -> Runnable:
    """Make a scorer for stored features of `dim` columns."""
    inputs = config.features.output_dim(dim)
    settings = msgspec.structs.replace(config.scorer, joint=outputs.joint or msgspec.UNSET)
    scorer = new_scorer(settings, inputs, outputs.width, config.training.seed, gpu, outputs.unit_names)
    if config.features.subsampling > 1 and scorer.subsampling.stride > 1:
        strides = config.features.subsampling, scorer.subsampling.stride
        log.warning("the front end subsamples by %d and the scorer by %d more; see --subsampling", *strides)
    return scorer


def given_scorer(
    given: Model[Network | StoredModule], config: Config, outputs: Outputs, gpu: Device | None
) -> Runnable:
    """Copy the scorer of --init, with a new output layer if that is wanted."""
    tuning = config.fine_tuning
    stored = given.scorer
    if outputs.width > stored.outputs and not tuning.new_output:
        stored = with_further_heads(stored, outputs.width)
    settings = msgspec.structs.replace(config.scorer, joint=stored.settings.joint)
    scorer = copy_scorer(stored, settings, gpu, given.outputs.unit_names)
    if tuning.new_output:
        scorer = with_new_output(scorer, outputs, config.training.seed, gpu)
    if tuning.top_layers:
        from seqtrain.scorers.pretrained.frozen_layers import train_only_top

        assert not isinstance(scorer, Network)
        train_only_top(scorer.module, tuning.top_layers)
    return scorer


def outputs_after_training(
    main: Term, model: Model[Runnable], corpus: Corpus, sources: Sources, ranks: Ranks, is_new: bool
) -> Outputs:
    """Ask the main criterion what the outputs will mean, and add what the transition model tells."""
    data = TrainingData(
        has_labels=bool(sources.settings.labels or sources.units),
        has_alignments=bool(sources.settings.alignments),
        starts_at_random=is_new,
        frame_seconds=model.frame_seconds,
        count_priors=lambda: _log_priors(_aligned_pdfs(main, model, corpus, sources, ranks), sources, ranks),
    )
    outputs = main.criterion.outputs_after(model.outputs, data)
    if sources.transitions is not None:
        outputs = replace(outputs, pdf_of_id=sources.transitions.pdf)
    return outputs if outputs.named else replace(outputs, phone_set=sources.phone_set)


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


def _aligned_pdfs(
    main: Term, model: Model[Runnable], corpus: Corpus, sources: Sources, ranks: Ranks
) -> Iterator[object]:
    """Yield this rank's share of the stored alignments, or else align a sample with the model."""
    keys = list(corpus.lengths)
    if sources.settings.alignments:
        yield from (sources.alignment(key, corpus.lengths[key]) for key in ranks.share(keys))
        return
    for key in ranks.share(keys[:: 1 + len(keys) // _SAMPLED_UTTERANCES]):
        features, _, supervisions = corpus.example(key)
        (outputs,) = score_utterances(model.scorer, [Utterance(key, model.front_end.inputs(features))])
        if np.isfinite(outputs).all():
            yield main.searched(outputs[:, : model.outputs.count], supervisions[0])


def _log_priors(alignments: Iterable[object], sources: Sources, ranks: Ranks) -> Floats:
    """Count the aligned pdfs. Each count is raised by a half.

    A pdf that never occurs gets the mean prior. Dividing its posterior by a tiny one would make it win everywhere.
    """
    counts = np.zeros(sources.num_outputs)
    for pdfs in alignments:
        if isinstance(pdfs, np.ndarray):
            counts += np.bincount(pdfs, minlength=len(counts))
    ranks.sum(counts)
    if unseen := np.count_nonzero(counts == 0):
        hint = "; transition-ids need --transition-model" if counts[0] == 0 and sources.transitions is None else ""
        log.warning("%d of %d outputs never occur in the alignments%s", unseen, len(counts), hint)
    smoothed = counts + 0.5
    priors = np.where(counts == 0, 1 / len(counts), smoothed / smoothed.sum())
    return np.log(priors).astype(np.float32)


def checksum_of_model(model: Model[ScorerWeights]) -> str:
    weights = list(model.scorer.arrays.values())
    total = checksum((weights, model.outputs.log_priors, model.front_end.shift, model.front_end.scale))
    pages = MappedFiles()
    for each in weights:
        pages.release(each)
    return checksum_text(total)
