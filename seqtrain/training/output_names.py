"""Names for the rows of the report's pictures."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from seqtrain.kaldi.symbols import names_of
from seqtrain.model.model import Model
from seqtrain.scorers.protocol import ScorerWeights
from seqtrain.supervision.sources import Sources
from seqtrain.util.arrays import Ints
from seqtrain.util.errors import InputError


def output_names(model: Model[ScorerWeights], sources: Sources) -> list[str]:
    """Name each output by its unit, or else by its phone and its place among that phone's pdfs, as in `AH 2`."""
    names = model.outputs.names()
    if model.outputs.units:
        return names
    if phone_set := model.outputs.phone_set:
        topology = phone_set.topology
        recorded = dict(enumerate([*phone_set.phones, "<blank>"], 1))
        return _by_phone(names, topology.pdf_of_id, topology.phone_of_id, recorded)
    if transitions := sources.transitions:
        phones = _phones_beside(Path(sources.require("transition_model")), np.unique(transitions.phone[1:]))
        return _by_phone(names, transitions.pdf, transitions.phone, phones)
    return names


def _phones_beside(transition_model: Path, numbers: Ints) -> Mapping[int, str]:
    """Read the `phones.txt` that Kaldi's recipes leave beside a model. The names are only shown, so it may be bad."""
    with suppress(InputError, OSError):
        return names_of(numbers, transition_model.parent / "phones.txt", transition_model.name)
    return {number: f"phone {number}:" for number in numbers.tolist()}


def _by_phone(names: list[str], pdf_of_id: Ints, phone_of_id: Ints, phones: Mapping[int, str]) -> list[str]:
    phone_of_pdf = dict(zip(pdf_of_id[1:].tolist(), phone_of_id[1:].tolist(), strict=True))
    sizes = Counter(phone_of_pdf.values())
    seen: Counter[int] = Counter()
    for pdf, phone in sorted(phone_of_pdf.items()):
        seen[phone] += 1
        names[pdf] = phones[phone] if sizes[phone] == 1 else f"{phones[phone]} {seen[phone]}"
    return names
