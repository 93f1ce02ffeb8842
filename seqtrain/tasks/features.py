"""`seqtrain features`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from seqtrain.features.audio import Audio, Recording, recordings
from seqtrain.features.cmvn import statistics
from seqtrain.features.extraction import RECORD, ExtractionSettings, Extractor
from seqtrain.kaldi.data_dir import DataDir, utterances_by_speaker
from seqtrain.kaldi.matrices import COMPRESSED_MATRIX, MATRIX
from seqtrain.kaldi.specifiers import WriteSpecifier
from seqtrain.kaldi.writing import write_table
from seqtrain.runtime.threads import map_in_order
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip, examples, located
from seqtrain.util.files import read_keyed_lines, write_keyed_lines, write_text
from seqtrain.util.settings import convert, merged
from seqtrain.util.tally import Tally
from seqtrain.util.watcher import Watcher

log = logging.getLogger(__name__)

_DEFAULTS: dict[str, dict[str, int]] = {"fbank": {"num_mel_bins": 40}, "mfcc": {"num_mel_bins": 23, "num_ceps": 13}}


def _prefix(speed: float) -> str:
    return "" if speed == 1 else f"sp{speed:g}-"


@dataclass(frozen=True)
class _Job:
    extractor: Extractor
    speeds: Sequence[float]
    channel: int | None
    rate_origin: str | None  # the recording that set the rate; None if the user did, and so allows resampling

    def __call__(self, recording: Recording) -> list[tuple[str, float, Floats | Skip]]:
        """Compute the features of each segment at each speed, and return them with the key and the speed."""
        if isinstance(audio := recording.read(), Skip):
            return [(segment.key, speed, audio) for segment in recording.segments for speed in self.speeds]
        with located(recording.key):
            samples = self._mono(audio)
        cuts = ((segment.key, segment.cut(samples, audio.rate)) for segment in recording.segments)
        return [
            (key, speed, cut if isinstance(cut, Skip) else self.extractor.features(cut, audio.rate * speed))
            for key, cut in cuts
            for speed in self.speeds
        ]

    def _mono(self, audio: Audio) -> Floats:
        rate = self.extractor.settings.sample_rate
        channels = audio.samples.shape[1]
        if audio.rate != rate and self.rate_origin:
            raise InputError(f"{audio.rate} Hz, but {self.rate_origin} has {rate} Hz; --sample-rate resamples them all")
        if audio.rate < 1000:
            raise InputError(f"a sample rate of {audio.rate} Hz cannot be right")
        if channels > 1 and (self.channel is None or self.channel >= channels):
            raise InputError(f"it has {channels} channels; choose one with --channel, from 0 to {channels - 1}")
        return np.ascontiguousarray(audio.samples[:, self.channel if channels > 1 else 0])


def compute_features(
    data_dir: Path,
    options: Mapping[str, Any],
    *,
    out_dir: Path | None = None,
    speeds: Sequence[float] = (1.0,),
    channel: int | None = None,
    compress: bool = False,
    threads: int = 1,
    watch: Watcher = lambda progress, status: None,
) -> None:
    data = DataDir(data_dir)
    out = (out_dir or data_dir).absolute()
    in_place = out.resolve() == data_dir.resolve()
    if len(set(map(_prefix, speeds))) != len(speeds) or not all(0.5 <= speed <= 2 for speed in speeds):
        raise InputError("--speeds: expected different numbers from 0.5 to 2, such as 0.9,1,1.1")
    if in_place and list(speeds) != [1]:
        raise InputError("--speeds makes new utterances, so it needs --out for the new data directory")
    if not in_place and (out / "wav.scp").exists():
        raise InputError(f"{out} has recordings of its own, whose lists would be overwritten")
    todo = recordings(data)
    tally = Tally()
    keys = [segment.key for recording in todo for segment in recording.segments]
    speakers = data.speakers if data.has("utt2spk") else {key: key for key in keys}
    if missing := [key for key in keys if key not in speakers]:
        raise InputError(f"{data.path / 'utt2spk'}: no speaker for {examples(missing)}")
    text = read_keyed_lines(data.path / "text") if data.has("text") and not in_place else {}
    job = _job(data, todo, dict(merged(options)), speeds, channel)

    lists: dict[str, dict[str, object]] = {name: {} for name in ("feats.scp", "utt2num_frames", "utt2spk", "text")}
    stats: dict[str, Floats] = {}
    codec = COMPRESSED_MATRIX if compress else MATRIX
    with write_table(out / "feats.ark", codec) as write, located(data.path / "wav.scp"):
        for done, (_, results) in enumerate(map_in_order(job, todo, threads), 1):
            for original, speed, features in results:
                key = _prefix(speed) + original
                speaker = _prefix(speed) + speakers[original]
                if isinstance(features, Skip):
                    tally.skip(key, features)
                    continue
                if key in tally.done:
                    raise InputError(f"--speeds would make a second {key}")
                tally.count(key)
                lists["feats.scp"][key] = f"{out / 'feats.ark'}:{write(key, features)}"
                lists["utt2num_frames"][key] = len(features)
                lists["utt2spk"][key] = speaker
                if original in text:
                    lists["text"][key] = text[original]
                stats[speaker] = stats.get(speaker, 0) + statistics(features)
            watch(done / len(todo), f"{done}/{len(todo)} recordings")
        tally.check("features")
        (out / "feats.scp").unlink(missing_ok=True)  # it comes last, and must never point into the wrong archive

    with write_table(WriteSpecifier(str(out / "cmvn.ark"), str(out / "cmvn.scp")), MATRIX) as write:
        for speaker in sorted(stats):
            write(speaker, stats[speaker])
    write_text(out / RECORD, msgspec.json.encode(job.extractor.settings).decode() + "\n")
    for name in ("utt2num_frames",) if in_place else ("utt2num_frames", "utt2spk", "text"):
        if lists[name]:
            write_keyed_lines(out / name, lists[name])
    if not in_place:
        spoken = utterances_by_speaker(lists["utt2spk"])
        write_keyed_lines(out / "spk2utt", {speaker: " ".join(each) for speaker, each in spoken.items()})
    write_keyed_lines(out / "feats.scp", lists["feats.scp"])
    log.info("%s; wrote %s (%s)", tally, out / "feats.scp", job.extractor.settings)


def _job(
    data: DataDir, todo: list[Recording], options: dict[str, Any], speeds: Sequence[float], channel: int | None
) -> _Job:
    if options["kind"] == "fbank" and "num_ceps" in options:
        raise InputError("--num-ceps is for --kind mfcc")
    origin = None
    if "sample_rate" not in options:
        readable = ((each.key, audio.rate) for each in todo if not isinstance(audio := each.read(), Skip))
        origin, options["sample_rate"] = next(readable, ("", 16000))  # with none readable, the run reports each
    with located(*([data.path / "wav.scp", origin] if origin else [data])):
        settings = convert(_DEFAULTS[options["kind"]] | options, ExtractionSettings)
        return _Job(Extractor(settings), speeds, channel, origin)
