"""`seqtrain features`."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import msgspec

from seqtrain.features.audio_file import UnusableAudio
from seqtrain.features.extraction import ARCHIVE, CMVN_ARCHIVE, RECORD, ExtractionSettings
from seqtrain.features.extractor import Extracted, Extractor
from seqtrain.features.filterbank import Filterbank
from seqtrain.features.losses import KEPT, Durations, Kept, check_losses
from seqtrain.features.origins import Audio, FeatureOrigin, Origins
from seqtrain.features.recordings import Recording, recordings
from seqtrain.features.speeds import check_speeds, speed_prefix
from seqtrain.kaldi.data_dir import DataDir, utterances_by_speaker
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.specifiers import WriteSpecifier
from seqtrain.kaldi.writing import write_table
from seqtrain.runtime.threads import map_in_order
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip, examples, located
from seqtrain.util.files import write_keyed_lines, write_text
from seqtrain.util.outputs import hold, retire, together, whole_file
from seqtrain.util.settings import Table, convert, merged
from seqtrain.util.tally import MAX_SKIPPED, Tally
from seqtrain.util.watcher import Watcher

log = logging.getLogger(__name__)

_DEFAULTS: Table = {"fbank": {"num_mel_bins": 40}, "mfcc": {"num_mel_bins": 23, "num_ceps": 13}}
_USUAL_RATE = 16000


@dataclass(frozen=True)
class FeatureOptions:
    extraction: Table  # the fields of ExtractionSettings; None for "not given"
    out_dir: Path | None = None
    speeds: Sequence[float] = (1.0,)
    channel: int | None = None
    compress: bool = False
    keep_digital_silence: bool = False
    threads: int = 1
    max_skipped: float = MAX_SKIPPED
    mixes_channels: bool = False


@dataclass
class _Contents:
    """What has gone into the archive."""

    speakers: Mapping[str, str]  # of the original utterances
    tally: Tally
    origins: Origins
    frames: dict[str, int] = field(default_factory=dict)
    speaker_of: dict[str, str] = field(default_factory=dict)
    sound: dict[str, Floats] = field(default_factory=dict)  # statistics, by speaker
    silence: dict[str, Floats] = field(default_factory=dict)
    with_silence: list[str] = field(default_factory=list)

    def add(self, recording: Recording, audio: Audio, extracted: Extracted, archive: BinaryIO) -> None:
        segments = {segment.key: segment for segment in recording.segments}
        number = len(self.origins.audio)
        self.origins.audio.append(audio)
        for (original, speed), stored in extracted.results.items():
            key = speed_prefix(speed) + original
            if isinstance(stored, Skip):
                self.tally.skip(key, stored)
                continue
            if key in self.frames:
                raise InputError(f"--speeds would make a second {key}")
            self.tally.count(key)
            archive.write(f"{key} ".encode())
            self.origins.utterances[key] = FeatureOrigin(archive.tell(), number, segments[original])
            extracted.copy(stored, archive)

            speaker = speed_prefix(speed) + self.speakers[original]
            self.frames[key] = stored.frames
            self.speaker_of[key] = speaker
            self.sound[speaker] = self.sound.get(speaker, 0) + stored.sound
            self.silence[speaker] = self.silence.get(speaker, 0) + stored.silence
            if stored.silence[0, -1]:
                self.with_silence.append(key)

    def statistics_of(self, speaker: str) -> Floats:
        """Leave out digital silence, unless there is nothing else."""
        return self.sound[speaker] if self.sound[speaker][0, -1] else self.silence[speaker]


def compute_features(data_dir: Path, options: FeatureOptions, watch: Watcher = lambda progress, status: None) -> None:
    data = DataDir(data_dir, by_audio=True)
    out = (options.out_dir or data_dir).absolute()
    in_place = out.resolve() == data_dir.resolve()
    _check_options(options, out, in_place)
    data.needed("wav.scp")
    todo = recordings(data)
    with located(data.path / "wav.scp"):
        for recording in todo:
            recording.check_allowed()
    contents = _Contents(_speakers(data, todo), Tally(options.max_skipped), Origins(data_dir=str(data_dir.resolve())))
    text = data.text if data.has("text") and not in_place else {}
    if unheard := data.listed_besides(segment.key for recording in todo for segment in recording.segments):
        log.warning("%d utterances of %s have no audio: %s", len(unheard), data, examples(unheard))
    extractor = _extractor(data, todo, options)

    def extract(recording: Recording) -> tuple[Audio, Extracted]:
        return Audio.of(recording), extractor(recording)

    with together():
        hold(out)
        retire([out / "frame_shift"])
        with whole_file(out / ARCHIVE) as archive, located(data.path / "wav.scp"):
            for done, (recording, (audio, extracted)) in enumerate(map_in_order(extract, todo, options.threads), 1):
                with extracted.spool:
                    contents.add(recording, audio, extracted, archive)
                watch(done / len(todo), f"{done}/{len(todo)} recordings")
        kept = check_losses(contents.tally, data.path / "wav.scp", Durations(data, by_audio=True), Kept.read(data_dir))
        if not in_place:
            _write_new_lists(out, contents, text, kept)
        _write_feature_lists(out, contents, extractor.filterbank.settings)

    if contents.with_silence:
        found = f"{len(contents.with_silence)} utterances have digital silence ({examples(contents.with_silence)})"
        log.info("%s; it is dithered, and left out of the CMVN statistics", found)
    log.info("%s; wrote %s (%s)", contents.tally, out / "feats.scp", extractor.filterbank.settings)


def _check_options(options: FeatureOptions, out: Path, in_place: bool) -> None:
    speeds = options.speeds
    check_speeds(speeds)
    if options.mixes_channels and options.channel is not None:
        raise InputError("give either --channel or --mix-channels")
    if in_place and list(speeds) != [1]:
        raise InputError("--speeds makes new utterances, so it needs --out for the new data directory")
    if not in_place and (out / "wav.scp").exists():
        raise InputError(f"{out} has recordings of its own, whose lists would be overwritten")
    if {"\n", "\r"} & set(str(out)):
        raise InputError(f"{out}: feats.scp cannot name a folder that has a line break in its name")


def _speakers(data: DataDir, todo: list[Recording]) -> Mapping[str, str]:
    keys = [segment.key for recording in todo for segment in recording.segments]
    if not data.has("utt2spk"):
        return {key: key for key in keys}
    if missing := [key for key in keys if key not in data.speakers]:
        raise InputError(f"{data.path / 'utt2spk'}: no speaker for {examples(missing)}")
    return data.speakers


def _extractor(data: DataDir, todo: list[Recording], options: FeatureOptions) -> Extractor:
    given = merged(options.extraction)
    if given["kind"] == "fbank" and "num_ceps" in given:
        raise InputError("--num-ceps is for --kind mfcc")
    origin, rate = (None, given["sample_rate"]) if "sample_rate" in given else _first_rate(todo)
    with located(*([data.path / "wav.scp", origin] if origin else [data])):
        settings = convert(merged(_DEFAULTS[given["kind"]], given, {"sample_rate": rate}), ExtractionSettings)
        filterbank = Filterbank(settings, dithers_silence=not options.keep_digital_silence)
    return Extractor(filterbank, options.speeds, options.channel, options.compress, origin, options.mixes_channels)


def _first_rate(todo: list[Recording]) -> tuple[str | None, int]:
    """Find the first recording that can be read, and its rate. If there is none, the run will report each."""
    for recording in todo:
        with suppress(UnusableAudio), recording.open() as audio:
            return recording.key, audio.rate
    return None, _USUAL_RATE


def _write_new_lists(out: Path, contents: _Contents, text: Mapping[str, list[str]], kept: Kept) -> None:
    if kept == Kept():
        retire([out / KEPT])
    else:
        write_text(out / KEPT, kept.text())
    originals = {key: origin.segment.key for key, origin in contents.origins.utterances.items()}
    spoken = utterances_by_speaker(contents.speaker_of)
    write_keyed_lines(out / "utt2spk", contents.speaker_of)
    write_keyed_lines(out / "spk2utt", {speaker: " ".join(keys) for speaker, keys in spoken.items()})
    if transcripts := {key: " ".join(text[source]) for key, source in originals.items() if source in text}:
        write_keyed_lines(out / "text", transcripts)
    else:
        retire([out / "text"])


def _write_feature_lists(out: Path, contents: _Contents, settings: ExtractionSettings) -> None:
    with write_table(WriteSpecifier(out / CMVN_ARCHIVE, out / "cmvn.scp"), MATRIX) as write:
        for speaker in sorted(contents.sound):
            write(speaker, contents.statistics_of(speaker))
    write_text(out / RECORD, msgspec.json.encode(settings).decode() + "\n")
    write_keyed_lines(out / "utt2num_frames", contents.frames)
    contents.origins.write(out)
    places = {key: f"{out / ARCHIVE}:{origin.offset}" for key, origin in contents.origins.utterances.items()}
    write_keyed_lines(out / "feats.scp", places)
