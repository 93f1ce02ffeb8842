"""The report's pictures, each an SVG in a data URL. As an image, an SVG can run no script."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from seqtrain.report.run import Run
from seqtrain.training.example import Example
from seqtrain.util.arrays import Floats
from seqtrain.util.extras import from_extra

COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#7b3294"

_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False, "font.size": 9}
_STYLE |= {"axes.spines.top": False, "axes.spines.right": False}
_PANEL = 2.95, 2.4  # inches


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


@contextmanager
def _figure(width: float, height: float, urls: list[str]) -> Iterator[Any]:
    with from_extra("plot", "matplotlib").rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")
        yield (figure := from_extra("plot", "matplotlib.figure").Figure((width, height), layout="constrained"))
        figure.savefig(svg := io.BytesIO(), format="svg", metadata=dict.fromkeys(["Date", "Creator"]))
    urls.append("data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode())


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in text[:30])


def curves(runs: Sequence[Run]) -> list[str]:
    """Losses of different criteria cannot be compared, so each has a panel."""
    urls: list[str] = []
    drawn = [(colour(number), run) for number, run in enumerate(runs) if run.history]

    @contextmanager
    def panel(title: str) -> Iterator[Any]:
        with _figure(*_PANEL, urls) as figure:
            yield (axes := figure.add_subplot(title=title, xlabel="epoch"))
            axes.set_xlim(left=0)

    for criterion in dict.fromkeys(run.criterion for _, run in drawn):
        with panel(f"Loss per frame: {_printable(criterion)}") as axes:
            for shade, run in (each for each in drawn if each[1].criterion == criterion):
                points = [point for epoch in run.history for point in epoch.curve if point.frames]
                axes.plot([p.epoch for p in points], [p.loss / p.frames for p in points], color=shade, alpha=0.35, lw=1)
                valid = [epoch for epoch in run.history if "loss" in epoch.valid]
                axes.plot([e.epoch for e in valid], [e.valid["loss"] for e in valid], "o-", color=shade, ms=3)
            if axes.dataLim.y0 > 0 and axes.dataLim.y1 > 10 * axes.dataLim.y0:
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter("{x:g}")
                axes.yaxis.set_minor_formatter("")
    if drawn:
        with panel("Learning rate") as axes:
            for shade, run in drawn:
                points = [point for epoch in run.history for point in epoch.curve]
                axes.plot([p.epoch for p in points], [p.learning_rate for p in points], color=shade)
        with panel("Frames a second") as axes:
            for shade, run in drawn:
                axes.plot(
                    [e.epoch for e in run.history], [e.frames_per_second for e in run.history], "o-", color=shade, ms=3
                )
            axes.set_ylim(bottom=0)
    return urls


def utterance(example: Example, pictures: Mapping[str, Floats]) -> list[str]:
    urls: list[str] = []
    for name, values in pictures.items():
        reach = float(np.abs(values).max()) or 1.0
        style = {
            "scores": {"cmap": "viridis", "vmin": max(values.min(), values.max() - 20)},
            "derivatives": {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach},
        }.get(name, {"cmap": "Greys", "vmin": 0, "vmax": 1})
        with _figure(_PANEL[0], 1 + 0.1 * max(len(example.outputs), 12), urls) as figure:
            axes = figure.add_subplot(title=_printable(name).capitalize(), xlabel="frame")
            figure.colorbar(axes.imshow(values.T, aspect="auto", interpolation="none", **style))
            axes.set_yticks(range(len(example.outputs)), map(_printable, example.outputs), fontsize=6)
    return urls
