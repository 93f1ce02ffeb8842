"""Log mel filterbanks and MFCCs, as Kaldi computes them: windows of 25 ms every 10 ms, with no dither."""

from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta

from seqtrain.kaldi.data_dir import DataDir
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip, located
from seqtrain.util.extras import from_extra
from seqtrain.util.files import read_text
from seqtrain.util.settings import Settings, from_json

RECORD = "features.json"

_WINDOW_SECONDS = 0.025
_LOW_HZ = 20
_BLOCK = 1 << 18


class ExtractionSettings(Settings, frozen=True):
    """`features` leaves them in the directory and a model records them, so that the two cannot quietly differ."""

    kind: Literal["fbank", "mfcc"]
    sample_rate: Annotated[int, Meta(ge=1000, le=384_000)]
    num_mel_bins: Annotated[int, Meta(ge=3, le=512)]
    num_ceps: Annotated[int, Meta(ge=1)] | None = None
    use_energy: bool = False

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in msgspec.to_builtins(self).items() if value)


def recorded_extraction(data: DataDir) -> ExtractionSettings | None:
    if not data.has(RECORD):
        return None
    text = read_text(data.path / RECORD)
    with located(data.path / RECORD):
        return from_json(text, ExtractionSettings)


class Extractor:
    def __init__(self, settings: ExtractionSettings) -> None:
        _check(settings)
        library = from_extra("prep", "kaldi_native_fbank")
        is_mfcc = settings.kind == "mfcc"
        self.settings = settings
        self._computer = library.OnlineMfcc if is_mfcc else library.OnlineFbank
        self._options = library.MfccOptions() if is_mfcc else library.FbankOptions()
        self._options.frame_opts.samp_freq = settings.sample_rate
        self._options.frame_opts.dither = 0
        self._options.mel_opts.num_bins = settings.num_mel_bins
        self._options.use_energy = settings.use_energy
        self._options.energy_floor = 0
        if is_mfcc:
            self._options.num_ceps = settings.num_ceps

    def features(self, samples: Floats, rate: float) -> Floats | Skip:
        """Compute [frames, dim] features.

        Audio at another rate is resampled. To change its speed, pass a false rate.
        """
        wanted = self.settings.sample_rate
        if not np.isfinite(samples).all():
            return Skip("unreadable audio", "it holds NaN or infinity")
        if rate != wanted:
            samples = from_extra("prep", "soxr").resample(samples, rate, wanted)
        computer = self._computer(self._options)
        for start in range(0, len(samples), _BLOCK):
            computer.accept_waveform(wanted, samples[start : start + _BLOCK].tolist())
        computer.input_finished()
        if computer.num_frames_ready == 0:
            return Skip("shorter than a frame", f"{len(samples) / wanted * 1000:.0f} ms, and a frame takes 25")
        return np.array([computer.get_frame(i) for i in range(computer.num_frames_ready)], np.float32)


def _check(settings: ExtractionSettings) -> None:
    """Refuse the settings over which the library would end the process."""
    rate = settings.sample_rate
    bins = settings.num_mel_bins
    if (settings.num_ceps or 0) > bins:
        raise InputError(f"--num-ceps is {settings.num_ceps}, but there are only {bins} mel bins")
    size = 1 << (int(rate * _WINDOW_SECONDS) - 1).bit_length()
    mels = np.log1p(np.arange(size // 2) * rate / size / 700)
    edges = np.linspace(np.log1p(_LOW_HZ / 700), np.log1p(rate / 2 / 700), bins + 2)
    if (np.searchsorted(mels, edges[2:] - 1e-6) == np.searchsorted(mels, edges[:-2] + 1e-6)).any():
        raise InputError(f"{bins} mel bins are too many for {rate} Hz: some would be empty. Lower --num-mel-bins")
