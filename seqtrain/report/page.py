"""Filling in the template. Everything that goes into it is escaped."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from seqtrain.decoding.error_rate import ErrorRate
from seqtrain.report import charts
from seqtrain.report.changes import changes
from seqtrain.report.run import Run
from seqtrain.util.extras import from_extra
from seqtrain.util.files import read_text


class _Rate(NamedTuple):
    run: Run
    folder: str
    rate: ErrorRate
    low: float
    high: float


def render(runs: Sequence[Run], quotes: bool) -> str:
    """Without `quotes`, the page has no word that anyone said."""
    rates = [_Rate(run, each.folder, each.rate, *each.rate.interval()) for run in runs for each in run.decodings]
    environment = from_extra("plot", "jinja2").Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(read_text(Path(__file__).with_name("page.html")))
    differing = _differing_settings(runs)
    return template.render(
        quotes=quotes, runs=runs, charts=charts, rates=rates, changes=list(changes(runs)), differing=differing
    )


def _differing_settings(runs: Sequence[Run]) -> list[str]:
    recorded = [run.settings for run in runs if run.settings]
    names = dict.fromkeys(name for settings in recorded for name in settings)
    return [name for name in names if any(each.get(name) != recorded[0].get(name) for each in recorded)]
