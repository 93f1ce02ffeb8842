"""An epoch's figures, for `metrics.jsonl` and for the log."""

from collections import Counter
from collections.abc import Sequence

from seqtrain.engines.outcome import Outcome
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.training.checkpoint import Progress
from seqtrain.training.config import Config
from seqtrain.training.corpus import Corpus
from seqtrain.training.metrics import EpochMetrics, Point, Worst

_CURVE_POINTS = 200  # in the whole run


def extend_curve(curve: list[Point], outcome: Outcome, done: float, config: Config) -> None:
    """Add a step to the loss curve, merged with the point before if both lie in one stretch of the run."""
    epochs = config.training.epochs
    totals = outcome.totals
    point = Point(done * epochs, config.optimiser.rate_at(done), totals.sums.get("loss", 0.0), totals.frames)
    if curve and int(curve[-1].epoch / epochs * _CURVE_POINTS) == int(done * _CURVE_POINTS):
        before = curve.pop()
        point.loss += before.loss
        point.frames += before.frames
    curve.append(point)


def frames_per_second(progress: Progress, model: Model[ScorerWeights]) -> float:
    """Measure the present epoch's speed, in stored frames. Waveforms have none, so there it counts the scores."""
    features = model.front_end.settings
    stride = 1 if features.takes_waveform else features.subsampling * model.scorer.subsampling.stride
    return progress.so_far.frames * stride / progress.seconds


def epoch_metrics(
    progress: Progress,
    config: Config,
    model: Model[ScorerWeights],
    corpus: Corpus,
    valid_corpus: Corpus | None,
    valid: Outcome,
) -> EpochMetrics:
    train = progress.so_far
    word_errors = valid.totals.word_errors or valid.word_errors
    errors = valid.totals.word_errors or valid.errors or word_errors
    return EpochMetrics(
        epoch=progress.epoch,
        train=train.totals.means(),
        valid=valid.totals.means(),
        valid_error_rate=errors.percent if errors else None,
        valid_error_unit=errors.unit if errors else None,
        valid_word_error_rate=word_errors.percent if word_errors else None,
        valid_skipped=len(valid.skips),
        learning_rate=progress.curve[-1].learning_rate,
        frames_per_second=frames_per_second(progress, model),
        padding=train.share_of_positions(train.gaps),
        context=train.share_of_positions(train.context),
        seconds=train.seconds,
        updates=train.updates,
        failed_updates=train.failed_updates,
        skipped=dict(corpus.tally.reasons()),
        worst_train=_worst(train, corpus),
        worst_valid=_worst(valid, valid_corpus or corpus),
        curve=progress.curve,
    )


def _worst(outcome: Outcome, corpus: Corpus) -> list[Worst]:
    return [Worst(key, loss, corpus.transcript(key)) for loss, key in outcome.worst]


def validation_summary(valid: Outcome) -> str:
    parts = [f"valid {valid.totals}"]
    parts += [f"{each.unit} error rate {each.percent:.2f}%" for each in (valid.errors, valid.word_errors) if each]
    if valid.skips:
        parts.append(f"{len(valid.skips)} skipped")
    return ", ".join(parts)


def epoch_summary(metrics: EpochMetrics, train: Outcome, valid: Outcome | None) -> str:
    parts = [f"train {train.totals}"]
    if valid:
        parts.append(validation_summary(valid))
    speed = f"{metrics.frames_per_second:,.0f} frames/s, {metrics.padding:.0%} padding"
    if train.context:
        speed += f", {metrics.context:.0%} context"
    parts.append(speed)
    if train.failed_updates:
        parts.append(f"{train.failed_updates} updates left out as not finite")
    return "; ".join(parts)


def time_summary(history: Sequence[EpochMetrics]) -> str:
    """Say how the whole run's time divides among activities."""
    seconds: Counter[str] = Counter()
    for epoch in history:
        seconds.update(epoch.seconds)
    waited = seconds.pop("waiting to read", 0.0)
    parts = []
    for activity, spent in seconds.items():
        note = f"; waited for {waited:.1f} s" if activity == "reading" else ""
        parts.append(f"{activity} {spent:.1f} s ({spent / seconds.total():.0%}{note})")
    return ", ".join(parts)
