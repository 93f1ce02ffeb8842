"""Forward-backward in bounded memory: keep the first pass's state at intervals, and redo one stretch at a time."""

import math

from seqtrain.util.errors import InputError

ONE_STRETCH_BYTES = 1 << 28
MAX_BYTES = 1 << 33


def stretches(frames: int, bytes_a_frame: int, bytes_a_state: int) -> list[tuple[int, int]]:
    """Cut the frames into stretches, each a (start, stop). The first is the longest."""
    balanced = math.isqrt(frames * bytes_a_state // bytes_a_frame)  # as much in kept states as in one stretch
    length = max(1, min(frames, max(balanced, ONE_STRETCH_BYTES // bytes_a_frame)))
    if length * bytes_a_frame + frames // length * bytes_a_state > MAX_BYTES:
        raise InputError(
            f"{frames:,} frames on this graph need over {MAX_BYTES >> 30} GiB; cut the utterance into segments"
        )
    return [(start, min(start + length, frames)) for start in range(0, max(frames, 1), length)]
