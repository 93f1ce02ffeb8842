"""The components of a Kaldi nnet1 feed-forward network."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from seqtrain.kaldi.codec import shown
from seqtrain.kaldi.filenames import open_input
from seqtrain.kaldi.source import BINARY, Source
from seqtrain.kaldi.tokens import TokenReader
from seqtrain.util.errors import InputError, located

# What each supported component stores after its options: the rank of each array, with 0 for frame offsets.
_ARRAYS = {
    "AffineTransform": (2, 1),
    "LinearTransform": (2,),
    "AddShift": (1,),
    "Rescale": (1,),
    "Splice": (0,),
    "Sigmoid": (),
    "Tanh": (),
    "Softmax": (),
    "Dropout": (),
}
_OTHER_KINDS = {b"<Nnet3>": "nnet3", b"<Nnet>": "nnet2", b"<DiagGMM>": "GMM"}
_OPTIONS = {"<LearnRateCoef>", "<BiasLearnRateCoef>", "<MaxNorm>", "<DropoutRate>", "<DropoutRetention>"}


@dataclass(frozen=True)
class Component:
    kind: str
    inputs: int
    outputs: int
    arrays: list[np.ndarray]


def advice_for_kaldi_model(sample: bytes) -> str | None:
    """Say what can be done with a model of Kaldi's, from the start of its file."""
    start = sample.removeprefix(BINARY).lstrip()
    if start.startswith(b"<Nnet>") and b"<NumComponents>" not in start[:64]:
        return "this is a Kaldi nnet1 network, which `seqtrain import-nnet1` converts"
    if not start.startswith((b"<TransitionModel>", b"<Nnet")):
        return None
    kinds = (kind for tag, kind in _OTHER_KINDS.items() if tag in sample)
    return (
        f"this is a Kaldi {next(kinds, 'transition')} model, which cannot be imported. "
        "`seqtrain derivs` takes the scores that Kaldi computes with it"
    )


def read_nnet1(name: str) -> list[Component]:
    with located(name), open_input(name) as source:
        return list(parse_nnet1(source))


def parse_nnet1(source: Source) -> Iterator[Component]:
    sample = source.peek(1 << 22)
    if (advice := advice_for_kaldi_model(sample)) and "nnet1" not in advice:
        raise InputError(advice)
    tokens = TokenReader(source)
    tokens.expect("<Nnet>")
    while (tag := tokens.token()) != "</Nnet>":
        if tag == "<!EndOfComponent>":
            continue
        if (kind := tag.strip("<>")) not in _ARRAYS:
            raise InputError(f"the component {shown(tag)} is not supported; these are: {', '.join(_ARRAYS)}")
        with located(tag):
            outputs = tokens.integer()
            inputs = tokens.integer()
            while tokens.at_token() and source.peek(32).split()[0].decode("ascii", "replace") in _OPTIONS:
                tokens.token()
                tokens.real()
            arrays = [tokens.array(rank) if rank else tokens.integers() for rank in _ARRAYS[kind]]
            component = Component(kind, inputs, outputs, arrays)
            _check(component)
        yield component


def _check(component: Component) -> None:
    inputs = component.inputs
    outputs = component.outputs
    arrays = component.arrays
    if component.kind == "Splice":
        fits = outputs == inputs * len(arrays[0])
    else:
        fits = all(array.shape == (outputs, inputs)[: array.ndim] for array in arrays)
        fits &= inputs == outputs or component.kind.endswith("Transform")
    if not fits or min(inputs, outputs) < 1:
        raise InputError(f"its contents do not fit {inputs} inputs and {outputs} outputs")
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError("it holds NaN or infinity")
