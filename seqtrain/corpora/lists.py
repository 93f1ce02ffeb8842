"""All the lists of a data directory, in memory. The audio and the features stay where they are."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from seqtrain.features.losses import KEPT, Kept
from seqtrain.kaldi.data_dir import DataDir, utterances_by_speaker
from seqtrain.util.errors import InputError
from seqtrain.util.files import fields, keyed_text, read_keyed_lines, read_text, write_text
from seqtrain.util.outputs import hold, retire, together
from seqtrain.util.text import normalised

log = logging.getLogger(__name__)

SUBTITLED = "reco2subtitles"  # the recordings whose segments have the times of subtitles
LABELLED = "utt2labeller"  # the utterances whose text a model wrote, and that model

_KEYED = "feats.scp", "text", "segments", "utt2*", "wav.scp", "reco2*", "cmvn.scp", "spk2*"
_WHOLE = "features.json", "frame_shift"
_LISTING = "feats.scp", "segments", "wav.scp"  # the first of these says which utterances there are


@dataclass
class Lists:
    keyed: dict[str, dict[str, str]]  # by file name, and then by key
    whole: dict[str, str] = field(default_factory=dict)  # the text of the files that describe all utterances
    kept: Kept = field(default_factory=Kept)

    @classmethod
    def read(cls, folder: Path, root: Path | None = None) -> "Lists":
        """With a `root`, relative paths in the scp files start from there, and become absolute."""
        data = DataDir(folder)
        if not any(map(data.has, _LISTING)):
            raise InputError(f"{folder}: the data directory has neither feats.scp nor wav.scp")
        keyed = {path.name: read_keyed_lines(path) for path in _keyed_files(folder) if path.name != "spk2utt"}
        for name, values in keyed.items():
            if root and name.endswith(".scp"):
                keyed[name] = {key: _from_root(place, root) for key, place in values.items()}
        return cls(keyed, {name: read_text(folder / name) for name in _WHOLE if data.has(name)}, Kept.read(folder))

    @property
    def keys(self) -> list[str]:
        return sorted(next(self.keyed[name] for name in _LISTING if name in self.keyed))

    @property
    def speakers(self) -> dict[str, str]:
        listed = {normalised(key): speaker for key, speaker in self.keyed.get("utt2spk", {}).items()}
        return {key: listed.get(normalised(key), key) for key in self.keys}

    def subset(self, keys: Collection[str]) -> "Lists":
        speakers = self.speakers
        utterances = set(map(normalised, keys))
        segments = self.keyed.get("segments")
        cut_from = {normalised(fields(line)[0]) for key, line in (segments or {}).items() if key in keys and line}
        wanted = {
            "recording": utterances if segments is None else cut_from,
            "speaker": {normalised(speakers[key]) for key in keys},
            "utterance": utterances,
        }
        keyed = {
            name: {key: value for key, value in values.items() if normalised(key) in wanted[_kind_of_key(name)]}
            for name, values in self.keyed.items()
        }
        return Lists(keyed, self.whole, self.kept)

    @together()
    def write(self, folder: Path) -> None:
        """Other lists that the folder holds are set aside. The ones that name its utterances are written last."""
        hold(folder)
        keyed = dict(self.keyed)
        if "utt2spk" in keyed:
            keyed["spk2utt"] = {name: " ".join(keys) for name, keys in utterances_by_speaker(keyed["utt2spk"]).items()}
        texts = self.whole | {name: keyed_text(values) for name, values in keyed.items()}
        if self.kept != Kept():
            texts[KEPT] = self.kept.text()
        present = [*_keyed_files(folder), *(folder / name for name in (*_WHOLE, KEPT) if (folder / name).exists())]
        if any(
            path.name not in texts or path.read_bytes() != texts[path.name].encode(errors="surrogateescape")
            for path in present
        ):
            retire(present)
        for name in sorted(texts, key=lambda name: name in ("wav.scp", "feats.scp")):
            write_text(folder / name, texts[name])
        speakers = self.speakers
        are_named = any(key != speaker for key, speaker in speakers.items())
        whose = f"of {len(set(speakers.values()))} speakers" if are_named else "and no speakers named"
        log.info("wrote %s, with %d utterances %s", folder, len(speakers), whose)


def combined(parts: Sequence[Lists], names: Sequence[object]) -> Lists:
    """Join directories. `names` are for messages."""
    for file in _WHOLE:
        if len({part.whole[file].strip() for part in parts if file in part.whole}) > 1:
            raise InputError(f"the directories have different kinds of features: compare their {file}")
    _fill_in_implied_lists(parts)
    files = dict.fromkeys(file for part in parts for file in part.keyed)
    keyed = {file: values for file in files if (values := _joined(file, parts, names)) is not None}
    if not keyed.keys() & {"feats.scp", "wav.scp"}:
        raise InputError("some directories have only features, and others only audio; run `seqtrain features` on those")
    whole = {file: text for file, text in parts[0].whole.items() if all(file in part.whole for part in parts)}
    return Lists(keyed, whole, Kept.of_parts((part.kept, len(part.keys)) for part in parts))


def _fill_in_implied_lists(parts: Sequence[Lists]) -> None:
    files = {file for part in parts for file in part.keyed}
    for part in parts:
        for name in files & {SUBTITLED, LABELLED}:
            part.keyed.setdefault(name, {})
        if "utt2spk" in files:
            part.keyed.setdefault("utt2spk", part.speakers)
        if "segments" in files and "wav.scp" in part.keyed:
            part.keyed.setdefault("segments", {key: f"{key} 0 -1" for key in part.keyed["wav.scp"]})


def _joined(file: str, parts: Sequence[Lists], names: Sequence[object]) -> dict[str, str] | None:
    values: dict[str, str] = {}
    for part, name in zip(parts, names, strict=True):
        if file not in part.keyed:
            if file != "text":
                log.warning("%s has no %s, so that list is left out", name, file)
                return None
            log.warning("%s has no text, so its utterances have no transcripts", name)
        for key, value in part.keyed.get(file, {}).items():
            if values.setdefault(key, value) == value:
                continue
            if file == "cmvn.scp":
                log.info("%s speaks in several directories, so cmvn.scp is left out, and computed when needed", key)
                return None
            raise InputError(f"{name}: {file}: {key} stands for something else in an earlier directory")
    return values


def _keyed_files(folder: Path) -> list[Path]:
    return sorted(path for pattern in _KEYED for path in folder.glob(pattern) if path.is_file())


def _kind_of_key(file: str) -> str:
    if file.startswith(("wav.scp", "reco2")):
        return "recording"
    return "speaker" if file.startswith(("cmvn.scp", "spk2")) else "utterance"


def _from_root(place: str, root: Path) -> str:
    return place if not place or place.startswith("/") or place.endswith("|") else f"{root.absolute()}/{place}"
