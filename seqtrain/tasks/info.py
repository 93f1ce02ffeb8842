"""`seqtrain info`: what a file is, and how big."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from seqtrain.features.recordings import recordings
from seqtrain.kaldi.arc_list import FINAL, ArcList
from seqtrain.kaldi.codec import Codec
from seqtrain.kaldi.commands import CommandRefused
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.filenames import FileName, listed_input, open_input
from seqtrain.kaldi.lattices import to_lattice
from seqtrain.kaldi.nnet1 import parse_nnet1
from seqtrain.kaldi.sequences import FLOAT
from seqtrain.kaldi.sniff import SAMPLE_BYTES, sniff, sniff_value
from seqtrain.kaldi.source import Source
from seqtrain.kaldi.specifiers import ReadSpecifier, is_specifier, parse_read
from seqtrain.kaldi.tables import archive_entries, read_key, read_table, script_entries, split_range, unique
from seqtrain.kaldi.transitions import parse_transition_model
from seqtrain.lm.arpa import parse_arpa
from seqtrain.model.model_file import load_model, stored_version
from seqtrain.model.names import FINAL_MODEL
from seqtrain.scorers.protocol import count_parameters
from seqtrain.streams.subsampling import NO_SUBSAMPLING
from seqtrain.tasks.copy import CODECS
from seqtrain.util.errors import InputError, Skip, located
from seqtrain.util.files import decode, fields, keyed_lines

Facts = dict[str, object]

_ZIP_MAGIC = b"PK\3\4"
_WORDS: Codec[list[str]] = Codec("text", lambda source: fields(source.line()), lambda _: b"", " ".join)
_READERS: dict[str, Codec[Any]] = {**CODECS, "float": FLOAT, "text": _WORDS}


def describe(name: str) -> Facts:
    path = Path(name)
    if path.is_dir():
        return _model(path) if (path / FINAL_MODEL).exists() else _data_dir(DataDir(path))
    specifier = parse_read(name)
    first, *others = specifier.files()
    with located(first), open_input(first) as source:  # only once, since it may be a pipe
        sample = source.peek(SAMPLE_BYTES)
        if not sample.startswith(_ZIP_MAGIC):
            container, kind = ("script", "") if specifier.is_script else sniff(sample)
            if container != "object":
                return _table(source, container, kind, others, specifier.permissive)
            if is_specifier(name):
                read_key(source)  # says that there are no keys
            return _object(source, kind)
    return _model(path)


def _table(first: Source, container: str, kind: str, other_files: list[FileName], permissive: bool) -> Facts:
    if container == "script":
        places = keyed_lines(decode(first.rest()))
        kind = _kind_in_script(places, permissive)
        entries = script_entries(places, _reader(kind), permissive)
    else:
        entries = archive_entries(first, _reader(kind), permissive)
    others = (ReadSpecifier(container == "script", name, permissive) for name in other_files)
    entries = chain(entries, *(read_table(specifier, _reader(kind)) for specifier in others))
    return {"kind": kind, "container": container, **_summary(kind, (value for _, value in unique(entries)))}


def _reader(kind: str) -> Codec[Any]:
    if kind not in _READERS:
        raise InputError(f"a table cannot hold a {kind}")
    return _READERS[kind]


def _kind_in_script(places: dict[str, str], permissive: bool) -> str:
    for key, place in places.items():
        try:
            with located(key, place), open_input(listed_input(split_range(place)[0])) as source:
                return sniff_value(source.peek(SAMPLE_BYTES))
        except InputError as error:
            if not permissive or isinstance(error, CommandRefused):
                raise
    raise InputError("it holds no entry that can be read")


def _object(source: Source, kind: str) -> Facts:
    if kind == "transition model":
        model = parse_transition_model(source)
        phones = len(np.unique(model.phone[1:]))
        return {"kind": kind, "transition_ids": model.num_ids, "pdfs": model.num_pdfs, "phones": phones}
    if kind == "arpa model":
        sizes = parse_arpa(source).sizes
        return {"kind": kind, "order": len(sizes), "ngrams": list(sizes)}
    if kind == "nnet1 model":
        components = list(parse_nnet1(source))
        parameters = sum(array.size for each in components if each.kind != "Splice" for array in each.arrays)
        names = [f"{each.kind} {each.inputs}->{each.outputs}" for each in components]
        return {"kind": kind, "parameters": parameters, "components": names}
    codec = _reader(kind)
    return {"kind": kind, "container": "object", **_summary(kind, [(codec.read_bare or codec.read)(source)])}


def _measures(kind: str, value: Any) -> dict[str, float]:
    """Measure one value. A name that starts with `max_` is combined by maximum, and the others by sum."""
    if kind == "matrix":
        sizes = {"rows": len(value), "max_rows": len(value), "not_finite": int(not np.isfinite(value).all())}
        return {**sizes, "columns": value.shape[1]} if value.size else {**sizes, "empty": 1}
    if isinstance(value, ArcList):
        own = _measures_of_fst(value) if kind == "fst" else _measures_of_lattice(value)
        return {"states": value.num_states, "arcs": value.num_arcs, **own}
    if kind == "float":
        return {"sum": value}
    noun = {"posterior": "frames", "text": "words"}.get(kind, "length")
    lengths = {noun: len(value), f"max_{noun}": len(value)}
    return {**lengths, "max_value": int(value.max())} if kind == "int-vector" and len(value) else {**lengths}


def _measures_of_fst(arcs: ArcList) -> dict[str, float]:
    is_final = arcs.target == FINAL
    return {
        "final_states": int(np.count_nonzero(is_final)),
        "epsilon_arcs": int(np.count_nonzero((arcs.input == 0) & ~is_final)),
        "max_input_label": int(arcs.input.max(initial=0)),
        "max_output_label": int(arcs.output.max(initial=0)),
    }


def _measures_of_lattice(arcs: ArcList) -> dict[str, float]:
    lattice = to_lattice(arcs)
    if isinstance(lattice, Skip):
        return {"unusable": 1}
    highest = int(lattice.label.max(initial=0))
    return {"frames": lattice.num_frames, "depth": len(lattice.label), "max_transition_id": highest}


def _summary(kind: str, values: Iterable[object]) -> Facts:
    totals: dict[str, float] = {"entries": 0}
    widths = set()
    for value in values:
        totals["entries"] += 1
        for name, amount in _measures(kind, value).items():
            if name == "columns":
                widths.add(amount)
            if name.startswith("max_"):
                totals[name] = max(totals.get(name, amount), amount)
            else:
                totals[name] = totals.get(name, 0) + amount
    if "depth" in totals:
        totals["depth"] = round(totals["depth"] / max(totals["frames"], 1), 3)
    if not widths:
        return {**totals}
    return {**totals, "columns": sorted(widths) if len(widths) > 1 else widths.pop()}


def _data_dir(data: DataDir) -> Facts:
    facts: Facts = {"kind": "data directory"}
    if data.has("wav.scp") and not data.has("feats.scp"):
        listed = recordings(data)
        utterances = sum(len(recording.segments) for recording in listed)
        speakers = len(set(data.speakers.values())) if data.has("utt2spk") else utterances
        facts |= {"utterances": utterances, "speakers": speakers, "recordings": len(listed)}
    else:
        features = _summary("matrix", map(data.features.get, data.keys))
        facts |= {"utterances": features.pop("entries"), "speakers": len(set(data.speakers.values()))}
        facts |= {name.replace("rows", "frames"): value for name, value in features.items()}
    if data.has("text"):
        words = [word for line in data.text.values() for word in line]
        facts |= {"transcripts": len(data.text), "words": len(words), "vocabulary": len(set(words))}
    return facts


def _model(path: Path) -> Facts:
    model = load_model(path)
    scorer = msgspec.to_builtins(model.scorer.settings)
    if imported := model.scorer.settings.imported:
        scorer = {"name": scorer["name"], "model_type": json.loads(imported.config).get("model_type")}
        scorer |= {"language": imported.language} if imported.language else {}
        scorer |= {"joint": msgspec.to_builtins(model.outputs.joint)} if model.outputs.joint else {}
    if model.scorer.subsampling != NO_SUBSAMPLING:
        scorer |= asdict(model.scorer.subsampling)
    return {
        "kind": "seqtrain model",
        "format_version": stored_version(path),
        "feature_dim": model.front_end.dim,
        "outputs": model.outputs.count,
        "parameters": count_parameters(model.scorer),
        "units": model.outputs.units.kind if model.outputs.units else None,
        "phones": len(model.outputs.phone_set.phones) if model.outputs.phone_set else None,
        "frame_shift": model.front_end.frame_shift,
        "priors": model.outputs.log_priors is not None,
        "transition_ids": None if model.outputs.pdf_of_id is None else len(model.outputs.pdf_of_id) - 1,
        "acoustic_scale": model.outputs.acoustic_scale,
        "features": msgspec.to_builtins(model.front_end.settings),
        "scorer": scorer,
        "tuning": msgspec.to_builtins(model.tuning),
    }
