"""Phones that know their place in the word, with Kaldi's marks: at the beginning, inside, at the end, or single."""

from collections.abc import Collection

_MARKS = "_I", "_B", "_E", "_S"


def with_positions(phones: tuple[str, ...]) -> tuple[str, ...]:
    last = len(phones) - 1
    return tuple(
        without_position(phone) + _MARKS[(place == 0) + 2 * (place == last)] for place, phone in enumerate(phones)
    )


def without_position(phone: str) -> str:
    return phone[:-2] if len(phone) > 2 and phone.endswith(_MARKS) else phone


def in_any_position(phone: str) -> list[str]:
    return [without_position(phone) + mark for mark in _MARKS]


def have_positions(phones: Collection[str]) -> bool:
    return bool(phones) and all(without_position(phone) != phone for phone in phones)
