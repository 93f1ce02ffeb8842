"""Copies of an utterance at other speeds, and their keys."""

import re
from collections.abc import Sequence

from seqtrain.util.errors import InputError


def speed_prefix(speed: float) -> str:
    return "" if speed == 1 else f"sp{speed:g}-"


def without_speed_prefix(name: str) -> str:
    return re.sub(r"^sp[0-9.]+-", "", name)


def check_speeds(speeds: Sequence[float]) -> None:
    are_distinct = len(set(map(speed_prefix, speeds))) == len(speeds)
    if not (speeds and are_distinct and all(0.5 <= speed <= 2 for speed in speeds)):
        raise InputError("--speeds: expected different numbers from 0.5 to 2, such as 0.9,1,1.1")
