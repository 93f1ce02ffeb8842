"""The usual commands of wav.scp, read as a file and the effects to apply to it. No shell runs them."""

import getopt
import math
from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from seqtrain.features.effects import Downmix, Effect, Gain, Rate, Speed, Trim
from seqtrain.kaldi.commands import file_poured_by, refusal_of, stages_of

_PIPE = "-"
_FFMPEG_PIPES = _PIPE, "pipe:", "pipe:0", "pipe:1", "/dev/stdout"
_FFMPEG_SWITCHES = "-nostdin", "-hide_banner", "-nostats", "-y", "-vn", "-bitexact"
_FFMPEG_IDLE = "-v", "-loglevel", "-threads", "-ab", "-b:a", "-map_metadata"
_FFMPEG_WAV = {"-f": "wav", "-acodec": "pcm_s16le", "-c:a": "pcm_s16le", "-sample_fmt": "s16"}
_SOX_OPTIONS = "t:r:c:b:e:v:qRDV:", ["type=", "rate=", "channels=", "bits=", "encoding=", "volume=", "no-dither"]
_SOX_EFFECTS = "rate", "speed", "remix", "channels", "trim", "vol"
_SOX_QUALITIES = "-h", "-v", "-m"
_SOX_TYPES = "wav", "flac", "mp3", "sph", "nist", "ogg", "vorbis", "opus", "aiff", "au"  # those with a header


class Conversion(NamedTuple):
    file: Path
    effects: tuple[Effect, ...]
    program: str  # that would have read the file


class _Stage(NamedTuple):
    source: str
    effects: list[Effect]


def conversion_of(command: str) -> Conversion:
    """Understand a command wholly, or refuse it."""
    stages = stages_of(command)
    try:
        first, *later = map(_stage_of, stages)
    except (ValueError, LookupError, getopt.GetoptError):
        raise refusal_of(command) from None
    if first.source == _PIPE or any(stage.source != _PIPE for stage in later):
        raise refusal_of(command)
    effects = tuple(effect for stage in (first, *later) for effect in stage.effects)
    return Conversion(Path(first.source), effects, stages[0][0])


def _stage_of(words: list[str]) -> _Stage:
    if name := file_poured_by(words):
        return _Stage(name, [])
    program, *arguments = words
    return _PROGRAMS[program](arguments)


def _expect(condition: object) -> None:
    if not condition:
        raise ValueError


def _flac(arguments: list[str]) -> _Stage:
    options, [source] = getopt.gnu_getopt(arguments, "cdsf", ["stdout", "decode", "silent", "totally-silent", "force"])
    given = {name for name, _ in options}
    _expect(given & {"-c", "--stdout"} and given & {"-d", "--decode"})
    return _Stage(source, [])


def _sph2pipe(arguments: list[str]) -> _Stage:
    options, [source] = getopt.gnu_getopt(arguments, "f:pc:t:")
    given = dict(options)
    _expect(given.get("-f", "wav") in ("wav", "rif", "sph"))
    effects: list[Effect] = []
    if "-c" in given:
        effects.append(Downmix((_channel(given["-c"]),)))
    if "-t" in given:
        start, end = given["-t"].split(":")
        effects.append(Trim(_seconds(start or "0"), _seconds(end) if end else None))
    return _Stage(source, effects)


def _sox(arguments: list[str]) -> _Stage:
    """Each of its two files has its options in front, and the effects follow."""
    arguments = ["-V2" if word == "-V" else word for word in arguments]
    reading, [source, *rest] = getopt.getopt(arguments, *_SOX_OPTIONS)
    writing, [target, *effect_words] = getopt.getopt(rest, *_SOX_OPTIONS)
    _expect(target == _PIPE and not source.startswith("|"))
    effects: list[Effect] = []
    for name, value in reading:
        if name in ("-v", "--volume"):
            effects.append(Gain(_positive(value)))
        else:
            _expect(_changes_nothing_in_sox(name, value))
    effects += _sox_effects(effect_words)
    for name, value in writing:
        if name in ("-r", "--rate"):
            effects.append(_rate(value))
        elif name in ("-c", "--channels"):
            effects.append(_mono(value))
        else:
            _expect(_changes_nothing_in_sox(name, value))
    return _Stage(source, effects)


def _changes_nothing_in_sox(option: str, value: str) -> bool:
    if option in ("-t", "--type"):
        return value.lstrip(".").lower() in _SOX_TYPES
    if option in ("-b", "--bits"):
        return value == "16"
    if option in ("-e", "--encoding"):
        return value in ("signed", "signed-integer")
    return option in ("-q", "-R", "-D", "-V", "--no-dither")


def _sox_effects(words: list[str]) -> Iterator[Effect]:
    runs = [list(run) for _, run in groupby(words, _SOX_EFFECTS.__contains__)]
    for [name], values in zip(runs[::2], runs[1::2], strict=True):
        match name, [value for value in values if name != "rate" or value not in _SOX_QUALITIES]:
            case "rate", [rate]:
                yield _rate(rate)
            case "speed", [factor]:
                _expect(0.1 <= float(factor) <= 10)
                yield Speed(float(factor))
            case "vol", [factor]:
                yield Gain(_positive(factor))
            case "channels", [count]:
                yield _mono(count)
            case "remix", [channels]:
                yield Downmix(() if channels == "-" else tuple(map(_channel, channels.split(","))))
            case "trim", [start]:
                yield Trim(_seconds(start), None)
            case "trim", [start, end] if end.startswith("="):
                yield Trim(_seconds(start), _seconds(end[1:]))
            case "trim", [start, length]:
                yield Trim(_seconds(start), _seconds(start) + _seconds(length))
            case _:
                raise ValueError


def _ffmpeg(arguments: list[str]) -> _Stage:
    *words, target = [word for word in arguments if word not in _FFMPEG_SWITCHES]
    pairs = [pair for pair in zip(words[::2], words[1::2], strict=True) if pair[0] not in _FFMPEG_IDLE]
    given = dict(pairs)
    names = list(given)
    _expect(target in _FFMPEG_PIPES and len(given) == len(pairs) and "-f" in given)
    _expect({*names[: names.index("-i")]} <= {"-ss", "-t"})
    _expect("-t" not in given or "-ss" not in given or not names.index("-t") < names.index("-i") < names.index("-ss"))
    source = given.pop("-i")
    _expect("://" not in source)

    effects: list[Effect] = []
    if given.keys() & {"-ss", "-t"}:
        start = _seconds(given.pop("-ss", "0"))
        effects.append(Trim(start, start + _seconds(given.pop("-t")) if "-t" in given else None))
    if "-map_channel" in given:
        effects.append(Downmix((_channel(given.pop("-map_channel").removeprefix("0.0."), first=0),)))
    if "-ac" in given:
        effects.append(_mono(given.pop("-ac")))
    if "-ar" in given:
        effects.append(_rate(given.pop("-ar")))
    _expect(given.items() <= _FFMPEG_WAV.items())
    return _Stage(_PIPE if source in _FFMPEG_PIPES else source, effects)


def _channel(text: str, first: int = 1) -> int:
    _expect(int(text) >= first)
    return int(text) - first


def _mono(count: str) -> Downmix:
    _expect(count == "1")
    return Downmix(())


def _positive(text: str) -> float:
    _expect(0 < float(text) < math.inf)
    return float(text)


def _rate(text: str) -> Rate:
    rate = float(text.removesuffix("k")) * (1000 if text.endswith("k") else 1)
    _expect(1000 <= rate <= 384_000)
    return Rate(round(rate))


def _seconds(text: str) -> float:
    """Read seconds, perhaps after minutes and hours, as in 1:02:03.5."""
    parts = text.split(":")
    _expect(len(parts) <= 3 and all(part.replace(".", "").isdecimal() and len(part) < 30 for part in parts))
    return sum(float(part) * 60**place for place, part in enumerate(reversed(parts)))


_PROGRAMS: Mapping[str, Callable[[list[str]], _Stage]] = {
    "flac": _flac,
    "sph2pipe": _sph2pipe,
    "sox": _sox,
    "ffmpeg": _ffmpeg,
}
