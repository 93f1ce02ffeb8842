"""`seqtrain transcribe`."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import cast

import numpy as np

from seqtrain.corpora.audio_folders import AUDIO_SUFFIXES, audio_files, files_in, warn_of_passed_over
from seqtrain.corpora.listing import Entry, lists_of
from seqtrain.engines.loading import ModelToRun
from seqtrain.features.audio_file import UnusableAudio
from seqtrain.features.resampling import check_rate
from seqtrain.kaldi.data_dir import as_key
from seqtrain.recognition.audio import BLOCK, Sound, mono, opened
from seqtrain.recognition.formats import FORMATS
from seqtrain.recognition.pipeline import GivenText, Pipeline
from seqtrain.recognition.segments import AgreedSegment
from seqtrain.recognition.stream import Stream
from seqtrain.recognition.typed_text import is_spoken
from seqtrain.recognition.words import Transcription
from seqtrain.search.options import SearchOptions
from seqtrain.util.errors import InputError, flag
from seqtrain.util.files import write_text
from seqtrain.util.guard import OF_THE_COMMAND, Overwrite, current_guard
from seqtrain.util.tally import Tally
from seqtrain.util.terminal import standard_output

log = logging.getLogger(__name__)

STDIN = Path("-")


@dataclass(frozen=True)
class TranscribeOptions:
    format: str = "text"
    out_dir: Path | None = None
    transcript: Path | None = None
    data_dir: Path | None = None
    sample_rate: int | None = None  # of a pipe


def transcribe(
    to_run: ModelToRun,
    paths: Sequence[Path],
    search: SearchOptions,
    options: TranscribeOptions,
    show_partial: Callable[[str], None],
) -> None:
    files = [file for path in paths for file in (_audio_in(path) if path.is_dir() else [path])]
    _check(files, options)
    if options.transcript and (needless := search.given().keys() - {"graph", "acoustic_scale"}):
        raise InputError(f"{flag(min(needless))} is for recognising, and does not go with --transcript")
    transcript = GivenText.read(options.transcript) if options.transcript else None
    if options.out_dir:
        _check_targets(files, options)
    pipeline = Pipeline(to_run, search)
    rate = pipeline.front_end.rate
    tally = Tally()
    for file in files:
        try:
            if file == STDIN:
                result = _from_pipe(pipeline, options.sample_rate or rate, transcript, show_partial)
            else:
                with opened(file, None, rate) as sound:
                    result = _from_sound(pipeline, sound, transcript, file, options.data_dir)
        except UnusableAudio as error:
            if len(files) == 1:
                raise InputError(str(error) if str(file) in str(error) else f"{file}: {error}") from None
            tally.skip(str(file), error.skip)
            continue
        tally.count(str(file))
        _write(result, file, options)
    if tally.skipped:
        raise InputError(f"{len(tally.skipped)} of {len(files)} files could not be transcribed")


def _audio_in(folder: Path) -> list[Path]:
    if not (files := audio_files(folder)):
        raise InputError(f"{folder} holds no audio files")
    known = {*AUDIO_SUFFIXES, ".lab", *(each.suffix.lower() for each in FORMATS.values())}
    warn_of_passed_over(folder, [path for path in files_in(folder) if path.suffix.lower() not in known])
    return files


def _check(files: Sequence[Path], options: TranscribeOptions) -> None:
    if options.transcript and len(files) > 1:
        raise InputError(f"--transcript is for one recording, and there are {len(files)}")
    if options.data_dir and (not options.transcript or STDIN in files):
        raise InputError("--data-dir needs --transcript, and a recording that is a file")
    if options.sample_rate and STDIN not in files:
        raise InputError("--sample-rate is for raw audio from a pipe; a file has its own")
    if len(files) > 1 and not (options.out_dir or FORMATS[options.format].can_be_joined):
        raise InputError(f"--format {options.format} takes a file for each recording; give --out DIR")
    name, count = Counter(as_key(file.stem) for file in files).most_common(1)[0]
    if count > 1 and (options.out_dir or options.format == "ctm"):
        raise InputError(f"{count} recordings are called {name}, so their results could not be told apart")


def _check_targets(files: Sequence[Path], options: TranscribeOptions) -> None:
    """A transcript beside its audio is a part of a corpus, and setting it aside would put hypotheses in its place."""
    guard = current_guard()
    for file in files:
        target = _target(file, options)
        with guard.writing(target, OF_THE_COMMAND):
            is_transcript = target.suffix == ".txt" and target.parent.resolve() == file.parent.resolve()
            if is_transcript and not guard.may_replace(target, OF_THE_COMMAND):
                raise Overwrite(f"{target} is the transcript of {file}, and would be overwritten; choose another --out")


def _from_sound(
    pipeline: Pipeline, sound: Sound, transcript: GivenText | None, file: Path, data_dir: Path | None = None
) -> Transcription:
    if transcript is None:
        return pipeline.transcribe(sound)
    result, segments = pipeline.align(sound, transcript)
    spoken = [word for word in result.words if is_spoken(word.word)]
    found = sum(word.start is not None for word in spoken)
    level = logging.INFO if 2 * found >= len(spoken) else logging.WARNING
    log.log(level, "%s: found %d of the transcript's %d words", file, found, len(spoken))
    if data_dir:
        _write_segments(segments, file, data_dir)
    return result


def _from_pipe(
    pipeline: Pipeline, rate: int, transcript: GivenText | None, show_partial: Callable[[str], None]
) -> Transcription:
    check_rate(rate)
    if transcript is not None or not pipeline.model.scorer.settings.is_causal:
        return _from_sound(pipeline, Sound(rate, map(mono, _raw_samples())), transcript, STDIN)
    stream = Stream(pipeline, rate)
    shown = ""
    for samples in _raw_samples():
        if (text := stream.accept(samples).text) != shown:
            shown = text
            show_partial(text)
    show_partial("")
    return stream.finish()


def _raw_samples() -> Iterator[np.ndarray]:
    """Yield 16-bit little-endian samples as soon as they arrive."""
    pipe = cast(BufferedReader, sys.stdin.buffer)
    data = pipe.read(4)
    if data in (b"RIFF", b"fLaC", b"OggS"):
        raise InputError("-: expected raw 16-bit samples, and this has a file's header; give /dev/stdin instead")
    while True:
        whole = len(data) // 2
        yield np.frombuffer(data, "<i2", whole)
        if not (more := pipe.read1(BLOCK)):
            return
        data = data[2 * whole :] + more


def _write_segments(segments: Sequence[AgreedSegment], file: Path, data_dir: Path) -> None:
    if not segments:
        raise InputError(f"{file}: no stretch of it agrees with the transcript, so {data_dir} is not written")
    name = as_key(file.stem)
    entries = [
        Entry(f"{name}-{round(100 * start):08}", file, " ".join(words), name, recording=name, start=start, end=end)
        for start, end, words in segments
    ]
    lists_of(entries, data_dir).write(data_dir)
    log.info("%s has %.0f s of speech", data_dir, sum(each.end - each.start for each in segments))


def _target(file: Path, options: TranscribeOptions) -> Path:
    assert options.out_dir is not None
    return options.out_dir / (("stdin" if file == STDIN else file.stem) + FORMATS[options.format].suffix)


def _write(result: Transcription, file: Path, options: TranscribeOptions) -> None:
    text = FORMATS[options.format].write(result, file)
    if options.out_dir:
        write_text(_target(file, options), text)
    else:
        with standard_output() as stream:
            stream.write(text.encode(errors="surrogateescape"))
