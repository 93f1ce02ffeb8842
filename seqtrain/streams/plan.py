"""The windows of an epoch: a pure function of the lengths, the seed and the epoch."""

from collections.abc import Iterable, Sequence

import numpy as np

_JITTER = 0.06  # lengths this close change places between epochs, so windows differ and padding stays low


def fill_windows(order: Iterable[int], lengths: Sequence[int], max_utterances: int, max_frames: int) -> list[list[int]]:
    """Group consecutive utterances, up to either limit. One that is longer than `max_frames` has a window to itself."""
    windows: list[list[int]] = []
    frames = 0
    for index in order:
        if not windows or len(windows[-1]) == max_utterances or frames + lengths[index] > max_frames:
            windows.append([])
            frames = 0
        windows[-1].append(index)
        frames += lengths[index]
    return windows


def plan_epoch(lengths: Sequence[int], max_utterances: int, max_frames: int, seed: int, epoch: int) -> list[list[int]]:
    rng = np.random.default_rng([seed, epoch])
    order = np.argsort(np.array(lengths) * rng.uniform(1 - _JITTER, 1 + _JITTER, len(lengths)))
    windows = fill_windows(order.tolist(), lengths, max_utterances, max_frames)
    return [windows[i] for i in rng.permutation(len(windows))]
