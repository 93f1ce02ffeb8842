"""The report's pictures, each an SVG in a data URL. As an image, an SVG can run no script."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from seqtrain.report.run import Run
from seqtrain.training.pictures import Caption
from seqtrain.util.arrays import Floats
from seqtrain.util.extras import from_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#7b3294"

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_PANEL = 2.95, 2.4  # inches
_PAGE_WIDTH = 12.2

_Coloured = Mapping[Run, str]


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def curves(runs: Sequence[Run]) -> list[str]:
    """Draw a panel for each curve. Losses of different criteria cannot be compared, so each has its own."""
    coloured = {run: colour(number) for number, run in enumerate(runs) if run.history}
    if not coloured:
        return []
    panels = {}
    for criterion in dict.fromkeys(run.criterion for run in coloured):
        alike = {run: shade for run, shade in coloured.items() if run.criterion == criterion}
        panels[f"Loss per frame: {criterion}"] = partial(_draw_losses, alike)
    for unit in dict.fromkeys(run.error_unit for run in coloured if run.error_unit):
        alike = {run: shade for run, shade in coloured.items() if run.error_unit == unit}
        panels[f"Validation {unit} error rate, %"] = partial(_draw_error_rates, alike)
    panels["Learning rate"] = partial(_draw_learning_rates, coloured)
    panels["Frames a second"] = partial(_draw_speeds, coloured)
    return [_picture(title, "epoch", _PANEL, draw) for title, draw in panels.items()]


def utterance(caption: Caption, pictures: Mapping[str, Floats], names_outputs: bool) -> list[str]:
    """Draw each `[frames, outputs]` matrix as an image across the page, so that their frames line up."""
    outputs = caption.outputs if names_outputs else [""] * len(caption.outputs)
    size = _PAGE_WIDTH, 0.8 + 0.115 * max(len(caption.outputs), 8)
    return [
        _picture(name.capitalize(), "frame", size, partial(_draw_matrix, name, values, outputs))
        for name, values in pictures.items()
    ]


def _picture(title: str, x_label: str, size: tuple[float, float], draw: Callable[["Axes"], None]) -> str:
    svg = io.BytesIO()
    with from_extra("plot", "matplotlib").rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # the browser draws the text, in its own fonts
        figure = from_extra("plot", "matplotlib.figure").Figure(size, layout="constrained")
        axes = figure.add_subplot(title=_label(title, 46), xlabel=x_label)
        draw(axes)
        if x_label == "epoch":
            axes.set_xlim(left=0)
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator"]))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _label(text: str, longest: int = 30) -> str:
    return "".join(char if char.isprintable() else "?" for char in text[:longest])


def _dots(axes: "Axes", by_epoch: Mapping[int, float], shade: str) -> None:
    axes.plot(list(by_epoch), list(by_epoch.values()), "o-", color=shade, markersize=3)


def _draw_losses(runs: _Coloured, axes: "Axes") -> None:
    for run, shade in runs.items():
        points = [point for epoch in run.history for point in epoch.curve if point.frames]
        losses = [point.loss / point.frames for point in points]
        axes.plot([point.epoch for point in points], losses, color=shade, alpha=0.35, linewidth=1)
        _dots(axes, {each.epoch: each.valid["loss"] for each in run.history if "loss" in each.valid}, shade)
    if 0 < 10 * axes.dataLim.y0 < axes.dataLim.y1:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")


def _draw_error_rates(runs: _Coloured, axes: "Axes") -> None:
    for run, shade in runs.items():
        rates = {each.epoch: each.valid_error_rate for each in run.history if each.valid_error_rate is not None}
        _dots(axes, rates, shade)
    axes.set_ylim(bottom=0)


def _draw_learning_rates(runs: _Coloured, axes: "Axes") -> None:
    for run, shade in runs.items():
        points = [point for epoch in run.history for point in epoch.curve]
        axes.plot([point.epoch for point in points], [point.learning_rate for point in points], color=shade)


def _draw_speeds(runs: _Coloured, axes: "Axes") -> None:
    for run, shade in runs.items():
        _dots(axes, {each.epoch: each.frames_per_second for each in run.history}, shade)
    axes.set_ylim(bottom=0)


def _draw_matrix(name: str, values: Floats, outputs: list[str], axes: "Axes") -> None:
    image = axes.imshow(values.T, aspect="auto", interpolation="none")
    if name == "scores":
        highest = float(values.max())
        image.set(cmap="viridis", clim=(max(float(values.min()), highest - 20), highest))
    elif name == "derivatives":
        reach = float(np.abs(values).max()) or 1.0
        image.set(cmap="RdBu_r", clim=(-reach, reach))
    else:
        image.set(cmap="Greys", clim=(0, 1))
    axes.figure.colorbar(image, fraction=0.015, pad=0.01, format="%6.2g")
    axes.set_yticks(range(len(outputs)), [_label(output) for output in outputs], fontsize=7)
