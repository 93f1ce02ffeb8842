"""A Kaldi data directory as a corpus to import."""

import os
from pathlib import Path

from seqtrain.corpora.lists import Lists
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.util.files import read_keyed_lines

_OF_FEATURES = "feats.scp", "cmvn.scp", "utt2num_frames"


def is_data_dir(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("wav.scp", "feats.scp"))


def data_dir_lists(folder: Path) -> Lists:
    """Take its audio, or its features if it has none."""
    data = DataDir(folder)
    has_audio = data.has("wav.scp")
    lists = Lists.read(folder, _root_of(data.needed("wav.scp" if has_audio else "feats.scp")))
    if not has_audio:
        return lists
    return Lists({name: values for name, values in lists.keyed.items() if name not in _OF_FEATURES}, kept=lists.kept)


def _root_of(script: Path) -> Path:
    """Find where its relative paths start: here, as for Kaldi, or else in its folder or one above."""
    first = next(iter(read_keyed_lines(script).values()), "").partition(":")[0]
    roots = Path.cwd(), *script.absolute().parents
    return next((root for root in roots if os.path.isfile(root / first)), roots[0])  # noqa: PTH113
