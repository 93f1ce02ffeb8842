"""The seconds between a data directory's frames, as it states them or as its durations show."""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from statistics import median

from seqtrain.features.extraction import recorded_extraction
from seqtrain.features.recordings import recordings
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.filenames import is_plain_file, split_offset
from seqtrain.util.errors import InputError
from seqtrain.util.files import read_keyed_lines, read_text

log = logging.getLogger(__name__)

USUAL_SHIFT = 0.01

_WINDOW = 0.025
_SAMPLED_UTTERANCES = 9
_TOLERANCE = 0.1


def frame_shift_of(data: DataDir) -> float | None:
    return _stated(data) or _measured(data)


def check_frame_shift(data: DataDir, expected: float) -> None:
    """Refuse frames at another rate than a model's. Durations may be out of date, so they can only warn."""
    stated = _stated(data)
    found = stated or _measured(data)
    if found and not math.isclose(found, expected, rel_tol=_TOLERANCE):
        message = f"{data} has a frame every {found * 1000:.3g} ms, but the model takes one every {expected * 1000:.3g}"
        if stated:
            raise InputError(message)
        log.warning("by its durations, %s", message)


def _stated(data: DataDir) -> float | None:
    """Read it from our own record, or from Kaldi's `frame_shift` file."""
    if extraction := recorded_extraction(data):
        return extraction.frame_shift
    if not data.has("frame_shift"):
        return None
    text = read_text(data.path / "frame_shift").strip()
    with suppress(ValueError):
        if 0 < float(text) <= 10:
            return float(text)
    raise InputError(f"{data.path / 'frame_shift'}: expected a number of seconds, found `{text[:24]}`")


def _measured(data: DataDir) -> float | None:
    """Divide a few utterances' durations by their frames, and round to what a person would have chosen."""
    shifts = []
    rate = None
    with suppress(InputError, ValueError):  # no command needs these files, so their faults stop nothing
        for key, seconds, rate in _durations(data):  # noqa: B007
            frames = len(features) if (features := data.features.get(key)) is not None else 0
            if frames > 1 and _WINDOW < seconds < math.inf:
                shifts.append((seconds - _WINDOW) / (frames - 0.5))
    if not shifts:
        return None
    shift = median(shifts)
    common = (each for each in (USUAL_SHIFT, 0.02, 0.03, 0.04) if math.isclose(shift, each, rel_tol=0.04))
    shift = next(common, round(shift * 2000) / 2000)
    return (int(rate * shift + 1e-6) / rate if rate else shift) or None


def _durations(data: DataDir) -> Iterator[tuple[str, float, int | None]]:
    """Yield some keys with their seconds, and their sample rate where that is at hand. No command is run."""
    sample = set(data.keys[:: 1 + len(data.keys) // _SAMPLED_UTTERANCES])
    if data.has("utt2dur"):
        durations = read_keyed_lines(data.path / "utt2dur")
        yield from ((key, float(durations[key]), None) for key in sorted(sample & durations.keys()))
        return
    for recording in recordings(data) if data.has("wav.scp") or data.has("segments") else ():
        for segment in recording.segments:
            if segment.key not in sample:
                continue
            if segment.end >= 0:
                yield segment.key, segment.end - segment.start, None
            elif recording.place and is_plain_file(split_offset(recording.place)[0]):
                with recording.open() as audio:
                    yield segment.key, (audio.length or 0) / audio.rate - segment.start, audio.rate
