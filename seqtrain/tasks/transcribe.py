"""`seqtrain transcribe`."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from seqtrain.corpora.audio_folders import AUDIO_SUFFIXES, audio_files, files_in, warn_of_passed_over
from seqtrain.corpora.cutting import cut_lists
from seqtrain.corpora.listing import Entry, lists_of
from seqtrain.corpora.lists import LABELLED
from seqtrain.corpora.transcript_files import TRANSCRIPT_SUFFIXES, TranscriptFiles
from seqtrain.engines.loading import ModelToRun
from seqtrain.features.audio_file import UnusableAudio, open_audio
from seqtrain.features.containers import has_header
from seqtrain.features.resampling import check_rate
from seqtrain.kaldi.data_dir import as_key
from seqtrain.recognition.audio import BLOCK, Sound, mono, sound_of
from seqtrain.recognition.formats import FORMATS
from seqtrain.recognition.pipeline import AlignedText, GivenText, Pipeline, UnusableTranscript
from seqtrain.recognition.segments import AgreedSegment
from seqtrain.recognition.stream import Stream
from seqtrain.recognition.typed_text import is_spoken
from seqtrain.recognition.words import Transcription
from seqtrain.search.options import SearchOptions
from seqtrain.util.errors import InputError, Skip, examples, flag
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


class _Item(NamedTuple):
    file: Path
    place: Path  # below the folder that it was found in
    name: Path  # of its result, with no suffix


def transcribe(
    to_run: ModelToRun,
    paths: Sequence[Path],
    search: SearchOptions,
    options: TranscribeOptions,
    show_partial: Callable[[str], None],
) -> None:
    items = _items_in(paths)
    _check(items, options)
    if options.transcript and (needless := search.given().keys() - {"graph", "acoustic_scale"}):
        raise InputError(f"{flag(min(needless))} is for recognising, and does not go with --transcript")
    transcript_of = _transcripts(options.transcript)
    if options.out_dir:
        _check_targets(items, options)
    if options.data_dir:
        _check_lists(options.data_dir)
    pipeline = Pipeline(to_run, search)
    tally = Tally()
    segments = {}
    for item in items:
        try:
            result, segments[item] = _worked_on(pipeline, item.file, transcript_of(item), options, show_partial)
        except (UnusableAudio, UnusableTranscript) as error:
            is_of_audio = isinstance(error, UnusableAudio)
            if len(items) == 1:
                is_named = str(item.file) in str(error) or not is_of_audio
                raise InputError(str(error) if is_named else f"{item.file}: {error}") from None
            skip = error.skip if isinstance(error, UnusableAudio) else Skip("unusable transcript", str(error))
            tally.skip(str(item.file), skip)
            continue
        tally.count(str(item.file))
        _write(result, item, options)
    if options.data_dir:
        _write_segments(segments, options.data_dir, None if options.transcript else str(to_run))
    if tally.skipped:
        raise InputError(f"{len(tally.skipped)} of {len(items)} files could not be transcribed")


def _items_in(paths: Sequence[Path]) -> list[_Item]:
    """Results are named after their recordings. Where two share a name, all keep their subfolders."""
    places = []
    for path in paths:
        places += (
            [(file, file.relative_to(path)) for file in _audio_in(path)] if path.is_dir() else [(path, Path(path.name))]
        )
    are_distinct = len({as_key(file.stem) for file, _ in places}) == len(places)
    return [_Item(file, place, Path(file.stem) if are_distinct else place.parent / file.stem) for file, place in places]


def _audio_in(folder: Path) -> list[Path]:
    if not (files := audio_files(folder)):
        raise InputError(f"{folder} holds no audio files")
    known = {*AUDIO_SUFFIXES, *TRANSCRIPT_SUFFIXES, *(each.suffix.lower() for each in FORMATS.values())}
    warn_of_passed_over(folder, [path for path in files_in(folder) if path.suffix.lower() not in known])
    return files


def _key(item: _Item) -> str:
    return as_key("-".join(item.name.parts))


def _check(items: Sequence[_Item], options: TranscribeOptions) -> None:
    files = [item.file for item in items]
    if options.transcript and len(files) > 1 and not options.transcript.is_dir():
        raise InputError(f"--transcript FILE is for one recording, and there are {len(files)}; give their folder")
    if options.data_dir and STDIN in files:
        raise InputError("--data-dir needs a recording that is a file")
    if options.sample_rate and STDIN not in files:
        raise InputError("--sample-rate is for raw audio from a pipe; a file has its own")
    if len(files) > 1 and not (options.out_dir or FORMATS[options.format].can_be_joined):
        raise InputError(f"--format {options.format} takes a file for each recording; give --out DIR")
    name, count = Counter(map(_key, items)).most_common(1)[0]
    if count > 1 and (options.out_dir or options.data_dir or options.format == "ctm"):
        raise InputError(f"{count} recordings are called {name}, so their results could not be told apart")


def _transcripts(given: Path | None) -> Callable[[_Item], GivenText | None]:
    """A folder has each transcript where the recordings' folder has its audio."""
    if given is None or not given.is_dir():
        text = GivenText.read(given) if given else None
        return lambda _: text
    files = TranscriptFiles(given)

    def of(item: _Item) -> GivenText:
        try:
            if found := files.of(given / item.place):
                return GivenText.read(found[0])
        except InputError as error:
            raise UnusableTranscript(str(error)) from None
        raise UnusableTranscript(f"{given} has no transcript of {item.place}")

    return of


def _check_targets(items: Sequence[_Item], options: TranscribeOptions) -> None:
    """A transcript beside its audio is a part of a corpus, and setting it aside would put hypotheses in its place."""
    guard = current_guard()
    for item in items:
        target = _target(item, options)
        with guard.writing(target, OF_THE_COMMAND):
            is_beside = target.parent.resolve() == item.file.parent.resolve()
            is_transcript = is_beside and target.suffix.lower() in TRANSCRIPT_SUFFIXES
            if is_transcript and not guard.may_replace(target, OF_THE_COMMAND):
                raise Overwrite(
                    f"{target} is the transcript of {item.file}, and would be overwritten; choose another --out"
                )


def _check_lists(data_dir: Path) -> None:
    """They are written last, and a refusal should come first."""
    for name in "wav.scp", "segments", "text", "utt2spk", "spk2utt", LABELLED:
        with current_guard().writing(data_dir / name, OF_THE_COMMAND):
            pass


def _worked_on(
    pipeline: Pipeline,
    file: Path,
    transcript: GivenText | None,
    options: TranscribeOptions,
    show_partial: Callable[[str], None],
) -> AlignedText:
    rate = options.sample_rate or pipeline.front_end.rate
    if file != STDIN or has_header(cast(BufferedReader, sys.stdin.buffer).peek(BLOCK)):
        with open_audio("-" if file == STDIN else file) as audio:
            return _from_sound(pipeline, sound_of(audio), transcript, file)
    check_rate(rate)
    if transcript is not None or not pipeline.model.scorer.settings.is_causal:
        return _from_sound(pipeline, Sound(rate, map(mono, _raw_samples())), transcript, STDIN)
    return AlignedText(_from_stream(Stream(pipeline, rate), show_partial), [])


def _from_sound(pipeline: Pipeline, sound: Sound, transcript: GivenText | None, file: Path) -> AlignedText:
    if transcript is None:
        return pipeline.label(sound)
    result = pipeline.align(sound, transcript)
    spoken = [word for word in result.transcription.words if is_spoken(word.word)]
    found = sum(word.start is not None for word in spoken)
    level = logging.INFO if 2 * found >= len(spoken) else logging.WARNING
    log.log(level, "%s: found %d of the transcript's %d words", file, found, len(spoken))
    return result


def _from_stream(stream: Stream, show_partial: Callable[[str], None]) -> Transcription:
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
    data = b""
    while more := pipe.read1(BLOCK):
        data += more
        whole = len(data) // 2
        yield np.frombuffer(data, "<i2", whole)
        data = data[2 * whole :]


def _write_segments(segments: Mapping[_Item, Sequence[AgreedSegment]], data_dir: Path, labeller: str | None) -> None:
    if not any(segments.values()):
        why = "is sure" if labeller else "agrees with the transcript"
        raise InputError(f"{examples(item.file for item in segments)}: no stretch {why}, so {data_dir} is not written")
    entries = [Entry(_key(item), item.file) for item in segments]
    whole = lists_of(entries, data_dir, needs_text=False)
    stretches = {_key(item): own for item, own in segments.items() if _key(item) in whole.keyed["wav.scp"]}
    cut_lists(whole, stretches, labeller).write(data_dir)
    seconds = sum(each.end - each.start for own in stretches.values() for each in own)
    log.info("%s has %.0f s of speech%s", data_dir, seconds, f", model-labelled by {labeller}" if labeller else "")


def _target(item: _Item, options: TranscribeOptions) -> Path:
    assert options.out_dir is not None
    return options.out_dir / (("stdin" if item.file == STDIN else str(item.name)) + FORMATS[options.format].suffix)


def _write(result: Transcription, item: _Item, options: TranscribeOptions) -> None:
    named = item.file.with_stem("-".join(item.name.parts)) if options.format == "ctm" else item.file
    text = FORMATS[options.format].write(result, named)
    if options.out_dir:
        write_text(_target(item, options), text)
    else:
        with standard_output() as stream:
            stream.write(text.encode(errors="surrogateescape"))
