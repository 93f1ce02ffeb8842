"""Filling in the template. Everything that goes into it is escaped."""

from collections.abc import Sequence
from pathlib import Path

from seqtrain.report import charts
from seqtrain.report.run import Run
from seqtrain.util.extras import from_extra
from seqtrain.util.files import read_text


def render(runs: Sequence[Run]) -> str:
    recorded = [run.settings for run in runs if run.settings]
    names = dict.fromkeys(name for settings in recorded for name in settings)
    environment = from_extra("plot", "jinja2").Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(read_text(Path(__file__).with_name("page.html"))).render(
        runs=runs,
        charts=charts,
        rates=[
            {"run": run, "folder": folder, "rate": rate, **dict(zip(("low", "high"), rate.interval(), strict=True))}
            for run in runs
            for folder, rate in run.error_rates.items()
        ],
        differing=[name for name in names if any(each.get(name) != recorded[0].get(name) for each in recorded)],
    )
