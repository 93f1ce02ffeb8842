"""`seqtrain import-nnet1`: a Kaldi feed-forward network becomes a `dnn` model."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from seqtrain.features.front_end import FeatureSettings, FrontEnd
from seqtrain.kaldi.nnet1 import Component, read_nnet1
from seqtrain.kaldi.nnet1_options import cmvn_beside, deltas_beside
from seqtrain.kaldi.priors import read_log_priors
from seqtrain.kaldi.transitions import read_transition_model
from seqtrain.model.model import Model
from seqtrain.model.model_file import MODEL, save_model
from seqtrain.scorers.network import Network
from seqtrain.scorers.settings import ScorerSettings
from seqtrain.supervision.outputs import POSTERIOR_SCALE, Outputs
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, located
from seqtrain.util.outputs import reserve, together
from seqtrain.util.settings import convert

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass
class _Layer:
    weights: Floats  # [inputs, outputs]
    bias: Floats
    activation: str = "linear"


@together()
def import_nnet1(
    nnet: str,
    out: Path,
    *,
    transform: str | None = None,
    counts: str | None = None,
    transition_model: str | None = None,
    cmvn: str | None = None,
    deltas: int | None = None,
) -> None:
    reserve(out, MODEL)
    cmvn = _as_trained("--cmvn", cmvn, cmvn_beside, nnet, "none")
    deltas = _as_trained("--deltas", deltas, deltas_beside, nnet, 0)
    components = [each for name in (transform, nnet) if name for each in read_nnet1(name) if each.kind != "Dropout"]
    with located(f"{transform} with {nnet}" if transform else nnet):
        _check_sizes(components)
        ends_in_softmax = components[-1].kind == "Softmax"
        front_end, rest = _front_end(components[:-1] if ends_in_softmax else components, cmvn, deltas)
        scorer = _scorer(_layers(rest))
    log_priors = read_log_priors(counts, scorer.outputs) if counts else None
    transitions = read_transition_model(transition_model) if transition_model else None
    if transitions and transitions.num_pdfs != scorer.outputs:
        raise InputError(f"{transition_model} has {transitions.num_pdfs} pdfs, but {nnet} has {scorer.outputs} outputs")
    if ends_in_softmax and log_priors is None:
        log.warning("with no --class-frame-counts the model gives log-posteriors, not log-likelihoods")
    outputs = Outputs(
        scorer.outputs,
        acoustic_scale=POSTERIOR_SCALE,
        softmax=ends_in_softmax or log_priors is not None,
        log_priors=log_priors,
        pdf_of_id=transitions.pdf if transitions else None,
    )
    save_model(Model(front_end, scorer, outputs), out)
    log.info("wrote %s, for features of %d columns, with %d outputs", out, front_end.dim, scorer.outputs)


def _as_trained(flag: str, given: T | None, beside: Callable[[Path], T | None], nnet: str, usual: T) -> T:
    """Follow what Kaldi noted beside the network, unless the flag says otherwise."""
    folder = Path(nnet).parent
    try:
        noted = beside(folder) if os.path.isfile(nnet) else None  # noqa: PTH113
    except InputError:
        if given is None:
            raise
        return given
    if given is None:
        log.info(
            "taking %s %s, as %s",
            flag,
            noted or usual,
            "nothing beside the network tells" if noted is None else f"{folder} says",
        )
        return noted or usual
    if noted not in (None, given):
        log.warning("%s is %s, but by the files in %s the network was trained with %s", flag, given, folder, noted)
    return given


def _check_sizes(components: list[Component]) -> None:
    for before, after in pairwise(components):
        if before.outputs != after.inputs:
            raise InputError(f"<{before.kind}> has {before.outputs} outputs, but <{after.kind}> takes {after.inputs}")
    if not any(each.kind.endswith("Transform") for each in components):
        raise InputError("there is no <AffineTransform>")


def _front_end(components: list[Component], cmvn: str, deltas: int) -> tuple[FrontEnd, list[Component]]:
    """Turn one splice and any shifts and scales at the start into a front end. Also return the components left."""
    inputs = components[0].inputs
    offsets = None
    shift = np.zeros(inputs)
    scale = np.ones(inputs)
    taken = 0
    for component in components:
        if component.kind == "Splice" and offsets is None:
            offsets = component.arrays[0].tolist()
            shift = np.tile(shift, len(offsets))
            scale = np.tile(scale, len(offsets))
        elif component.kind == "AddShift" and scale.all():
            shift += component.arrays[0] / scale
        elif component.kind == "Rescale":
            scale *= component.arrays[0]
        else:
            break
        taken += 1
    settings = convert({"cmvn": cmvn, "deltas": deltas, "splice": offsets or 0}, FeatureSettings)
    if inputs % (deltas + 1):
        raise InputError(f"its {inputs} inputs cannot be features with {deltas} orders of deltas")
    front_end = FrontEnd(settings, inputs // (deltas + 1), shift.astype(np.float32), scale.astype(np.float32))
    return front_end, components[taken:]


def _layers(components: list[Component]) -> list[_Layer]:
    """Fold the components into layers.

    What cannot join the layer before it starts a layer of its own, with an identity matrix.
    """
    layers: list[_Layer] = []
    for component in components:
        kind = component.kind
        arrays = component.arrays
        width = component.outputs
        if kind in ("Splice", "Softmax"):
            place = "once, before the first layer" if kind == "Splice" else "last"
            raise InputError(f"the component <{kind}> is supported only {place}")
        if kind.endswith("Transform"):
            layers.append(_Layer(arrays[0].T, arrays[1] if kind == "AffineTransform" else np.zeros(width)))
            continue
        if not layers or layers[-1].activation != "linear":
            layers.append(_Layer(np.eye(width), np.zeros(width)))
        last = layers[-1]
        if kind == "AddShift":
            last.bias = last.bias + arrays[0]
        elif kind == "Rescale":
            last.weights = last.weights * arrays[0]
            last.bias = last.bias * arrays[0]
        else:
            last.activation = kind.lower()
    if layers[-1].activation != "linear":
        layers.append(_Layer(np.eye(len(layers[-1].bias)), np.zeros(len(layers[-1].bias))))
    return layers


def _scorer(layers: list[_Layer]) -> Network:
    hidden = layers[:-1]
    shape = {"width": [len(each.bias) for each in hidden], "activation": [each.activation for each in hidden]}
    settings = {"name": "dnn", "layers": len(hidden), "layer_norm": False, "dropout": 0.0, **shape}
    scorer = Network(convert(settings, ScorerSettings), len(layers[0].weights), len(layers[-1].bias))
    for depth, layer in enumerate(layers):
        scorer.parameters[f"{depth}.weights"].value[...] = layer.weights
        scorer.parameters[f"{depth}.bias"].value[...] = layer.bias
    return scorer
