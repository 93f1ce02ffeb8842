"""`seqtrain data`."""

import logging
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from seqtrain.corpora.audio_folders import (
    METADATA,
    audio_folder,
    files_in,
    is_listing,
    librispeech,
    warn_of_passed_over,
)
from seqtrain.corpora.kaldi_folders import data_dir_lists, is_data_dir
from seqtrain.corpora.lhotse import is_lhotse, lhotse
from seqtrain.corpora.listing import Entry, lists_of
from seqtrain.corpora.lists import Lists, combined
from seqtrain.corpora.manifests import common_voice, nemo
from seqtrain.corpora.records import json_rows
from seqtrain.corpora.splits import check_one_split, split_named
from seqtrain.corpora.text_form import TextForm
from seqtrain.corpora.transcript_files import TranscriptFiles, with_transcripts
from seqtrain.features.losses import Durations
from seqtrain.features.speeds import without_speed_prefix
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.transcripts import without_marks
from seqtrain.util.errors import InputError, check_shared_key, examples
from seqtrain.util.files import read_text, rows
from seqtrain.util.outputs import together
from seqtrain.util.tally import MAX_SKIPPED
from seqtrain.util.text import normalised

log = logging.getLogger(__name__)

_READERS: Mapping[str, Callable[[Path], Iterable[Entry]]] = {
    "nemo": nemo,
    "common-voice": common_voice,
    "librispeech": librispeech,
    "audiofolder": audio_folder,
}
_JSON = "*.json", "*.jsonl", "*.json.gz", "*.jsonl.gz"


class Imported(NamedTuple):
    lists: Lists
    form: TextForm  # with nothing left open


def import_corpus(
    sources: Sequence[Path],
    target: Path,
    form: TextForm,
    kind: str | None = None,
    max_skipped: float = MAX_SKIPPED,
    needs_text: bool = True,
) -> Imported:
    """Make the lists for `target`."""
    if missing := [source for source in sources if not source.exists()]:
        raise InputError(f"{missing[0]}: no such file or folder")
    check_one_split(examples(sources), [source.name for source in sources], "import each, and then `data combine`")
    kinds = {source: kind or _kind_of(source, target) for source in sources}
    if set(kinds.values()) != {"kaldi"}:
        entries = list(_entries(kinds, form.language))
        form = form.settled_by([each.text or "" for each in entries])
        in_form = (replace(each, text=each.text and form(each.text)) for each in entries)
        return Imported(lists_of(in_form, examples(sources), max_skipped, needs_text), form)
    lists = combined(list(map(data_dir_lists, sources)), sources)
    texts = lists.keyed.get("text", {})
    form = form.settled_by(texts.values())
    for key, text in texts.items():
        texts[key] = form(" ".join(without_marks(text.split())))
    return Imported(lists, form)


def _entries(kinds: Mapping[Path, str], language: str | None) -> Iterator[Entry]:
    manifests = []
    for source, kind in kinds.items():
        if kind == "kaldi":
            raise InputError(f"{source} is a data directory; import the others, and then `data combine`")
        if kind == "lhotse":
            own = _lhotse_manifests(source) if source.is_dir() else [source]
            check_one_split(source, [path.name for path in own], "name the manifests of one")
            manifests += own
            continue
        entries = list(with_transcripts(source, language) if kind == "files" else _READERS[kind](source))
        if source.is_dir():
            _check_folder(source, kind, entries)
        yield from entries
    yield from lhotse(manifests)


def _check_folder(folder: Path, kind: str, entries: Sequence[Entry]) -> None:
    audio = [entry.audio for entry in entries if isinstance(entry.audio, Path) and entry.audio.is_relative_to(folder)]
    subfolders = (next(filter(split_named, file.relative_to(folder).parts[:-1]), "") for file in audio)
    check_one_split(folder, subfolders)
    used = set(audio)
    if kind == "files":
        used.update(*map(TranscriptFiles(folder).all_of, audio))
    warn_of_passed_over(folder, [path for path in files_in(folder) if path not in used and not is_listing(path)])


def _kind_of(source: Path, target: Path) -> str:
    if source.is_dir():
        names = {path.name for path in files_in(source)}
        if names & {*METADATA}:
            return "audiofolder"
        if any(name.endswith(".trans.txt") for name in names):
            return "librispeech"
        if any((source / name).is_dir() for name in ("clips", "audios")) and (tables := sorted(source.glob("*.tsv"))):
            raise InputError(f"{source}: name one of Common Voice's tables, such as {tables[-1]}")
        if _lhotse_manifests(source):
            return "lhotse"
        is_own_target = source.resolve() == target.resolve()  # so its lists are of an earlier import
        return "kaldi" if is_data_dir(source) and not is_own_target else "files"
    if kind := {".tsv": "common-voice", ".csv": "audiofolder", ".parquet": "audiofolder"}.get(source.suffix.lower()):
        return kind
    if not any(fnmatch(source.name.lower(), pattern) for pattern in _JSON):
        raise InputError(f"{source}: expected a folder, or a manifest in JSON, TSV or CSV; or give --format")
    first = next(json_rows(source, dict), {})
    return "lhotse" if is_lhotse(first) else "audiofolder" if "file_name" in first else "nemo"


def _lhotse_manifests(folder: Path) -> list[Path]:
    """Cuts hold all that the other two kinds do."""
    paths = sorted(path for pattern in _JSON for path in folder.glob(pattern))
    cuts = [path for path in paths if "cuts" in path.name]
    return cuts or [path for path in paths if "recordings" in path.name or "supervisions" in path.name]


@dataclass(frozen=True)
class Choice:
    """Files of keys, of which only each line's first field counts."""

    keep: Path | None = None
    drop: Path | None = None
    speakers: Path | None = None
    first: int | None = None


def subset_data(source: Path, target: Path, choice: Choice, root: Path | None) -> None:
    _check_apart([source], [target])
    lists = Lists.read(source, root)
    missing = DataDir(source).listed_besides(lists.keys)
    speaker_of = {key: lists.keyed.get("utt2spk", {}).get(key, key) for key in missing} | lists.speakers
    keys = sorted(speaker_of)
    if choice.keep:
        kept = _listed(choice.keep, speaker_of.keys(), source)
        keys = [key for key in keys if normalised(key) in kept]
    if choice.drop:
        dropped = _listed(choice.drop, speaker_of.keys(), source)
        keys = [key for key in keys if normalised(key) not in dropped]
    if choice.speakers:
        speakers = _listed(choice.speakers, speaker_of.values(), source)
        keys = [key for key in keys if normalised(speaker_of[key]) in speakers]
    lost = set(keys).intersection(missing)
    keys = [key for key in keys if key not in lost]
    if not keys:
        raise InputError(f"no utterance of {source} is left")
    _without(lost, lists, keys, source).subset(set(keys[: choice.first])).write(target)


def _read_usable(source: Path) -> Lists:
    lists = Lists.read(source)
    return _without(DataDir(source).listed_besides(lists.keys), lists, lists.keys, source)


def _without(lost: Collection[str], lists: Lists, left: Collection[str], source: Path) -> Lists:
    """Leave out the listed utterances that have no features, or no audio, and note that they are gone."""
    if not lost:
        return lists
    lacking = "features" if "feats.scp" in lists.keyed else "audio"
    log.warning(
        "%d utterances of %s have no %s, and are left out: %s", len(lost), source, lacking, examples(sorted(lost))
    )
    return replace(lists.subset(set(left)), kept=lists.kept.after(left, lost, Durations(DataDir(source))))


def _listed(path: Path, present: Iterable[str], source: Path) -> set[str]:
    listed = {normalised(row[0]) for _, row in rows(read_text(path))}
    known = set(map(normalised, present))
    if listed:
        check_shared_key(path, listed, source, known)
    if absent := sorted(listed - known):
        log.warning("%d keys of %s are not in %s: %s", len(absent), path, source, examples(absent))
    return listed


def split_data(source: Path, rest: Path, held_out: Path, share: float, seed: int, by_utterance: bool = False) -> None:
    """Hold out whole speakers, with their speed copies, until they have about this share of the utterances."""
    _check_apart([source], [rest, held_out])
    lists = _read_usable(source)
    if not by_utterance and len(set(map(without_speed_prefix, lists.speakers.values()))) == 1:
        log.warning("%s has only one speaker, who will be on both sides", source)
        by_utterance = True
    speaker_of = {
        key: without_speed_prefix(key if by_utterance else speaker) for key, speaker in lists.speakers.items()
    }
    sizes = Counter(speaker_of.values())
    if len(sizes) < 2:
        raise InputError(f"{source} has only one utterance, so it cannot be split")
    if len(sizes) == len(speaker_of) and not by_utterance:
        log.warning("in %s each utterance is its own speaker, so one person may be on both sides", source)

    wanted = share * len(speaker_of)
    order = sorted(sizes, key=lambda speaker: zlib.crc32(f"{seed} {speaker}".encode()))
    chosen: set[str] = set()
    count = 0
    for speaker in order:
        if count + sizes[speaker] / 2 <= wanted and len(chosen) + 1 < len(sizes):
            chosen.add(speaker)
            count += sizes[speaker]
    chosen = chosen or {min(order, key=sizes.__getitem__)}
    held = {key for key, speaker in speaker_of.items() if speaker in chosen}
    with together():
        lists.subset(speaker_of.keys() - held).write(rest)
        lists.subset(held).write(held_out)


def combine_data(sources: Sequence[Path], target: Path) -> None:
    _check_apart(sources, [target])
    combined([_read_usable(source) for source in sources], sources).write(target)


def _check_apart(sources: Sequence[Path], targets: Sequence[Path]) -> None:
    taken = {source.resolve() for source in sources}
    for target in targets:
        if target.resolve() in taken:
            raise InputError(f"{target} is named twice, and would be overwritten; choose another folder")
        taken.add(target.resolve())
