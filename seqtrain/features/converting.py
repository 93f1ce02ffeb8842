"""Opening what a line of wav.scp stands for."""

import shutil
import subprocess
import tempfile
import wave
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from seqtrain.features.audio_file import AudioFile, UnusableAudio, open_audio
from seqtrain.features.conversions import Conversion, conversion_of
from seqtrain.features.effects import Signal
from seqtrain.features.resampling import check_rate
from seqtrain.kaldi.commands import Allowed, allowed_commands, check_pipes_allowed
from seqtrain.kaldi.filenames import command_in
from seqtrain.kaldi.source import MAX_OBJECT_BYTES
from seqtrain.util.errors import InputError
from seqtrain.util.scratch import writing_scratch


def conversion_in(place: str) -> Conversion | None:
    """Say what is done in place of a line's command. A file needs nothing, nor does a command that may run."""
    command = command_in(place)
    if command is None or allowed_commands() is Allowed.ALL:
        return None
    check_pipes_allowed(command)
    return conversion_of(command)


@contextmanager
def open_listed_audio(place: str, key: str) -> Iterator[AudioFile]:
    conversion = conversion_in(place)
    with ExitStack() as stack:
        audio = _decoded(conversion, key, stack) if conversion else stack.enter_context(open_audio(place, key))
        if conversion and conversion.effects:
            spool = _spool(stack)
            _write_wav(_with_effects(audio, conversion), spool)
            audio = stack.enter_context(open_audio(spool, key))
        yield audio


def _spool(stack: ExitStack) -> Path:
    with writing_scratch():
        return Path(stack.enter_context(tempfile.NamedTemporaryFile(prefix="seqtrain-")).name)


def _decoded(conversion: Conversion, key: str, stack: ExitStack) -> AudioFile:
    """SPHERE's shorten compression needs sph2pipe itself. Of the line, only the file's name reaches it."""
    try:
        return stack.enter_context(open_audio(conversion.file, key))
    except UnusableAudio as error:
        if conversion.program != "sph2pipe" or not conversion.file.is_file():
            raise
        if not (program := shutil.which("sph2pipe")):
            raise UnusableAudio(
                "unreadable audio", f"{error}; put sph2pipe on PATH, or give --allow-commands"
            ) from None
    command = [program, "-f", "wav", "-p", str(conversion.file.absolute())]
    spool = _spool(stack)
    with spool.open("wb") as wav:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=wav, stderr=subprocess.PIPE)
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UnusableAudio("unreadable audio", f"{conversion.file}: sph2pipe failed: {complaint}")
    return stack.enter_context(open_audio(spool, key))


def _with_effects(audio: AudioFile, conversion: Conversion) -> Signal:
    check_rate(audio.rate)
    signal = Signal(audio.rate, audio.channels, audio.blocks())
    try:
        for effect in conversion.effects:
            signal = effect(signal)
    except InputError as error:
        raise UnusableAudio("no such channel", f"{conversion.file}: {error}") from None
    return signal


def _write_wav(signal: Signal, path: Path) -> None:
    """Round to 16 bits, as the programs do."""
    with writing_scratch(), wave.open(str(path), "wb") as wav:
        wav.setparams((signal.channels, 2, signal.rate, 0, "NONE", ""))
        size = 0
        for block in signal.blocks:
            size += 2 * block.size
            if size > MAX_OBJECT_BYTES // 2:
                raise UnusableAudio("too long", f"its conversion is past the limit of {MAX_OBJECT_BYTES // 2:,} bytes")
            if not np.isfinite(block).all():
                raise UnusableAudio("unreadable audio", "it holds NaN or infinity")
            wav.writeframesraw(block.round().clip(-32768, 32767).astype(np.int16).tobytes())
