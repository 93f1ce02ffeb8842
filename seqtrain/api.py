"""Recognition from Python."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from seqtrain.engines.loading import ModelToRun
from seqtrain.graphs.lang import DECODING_GRAPH
from seqtrain.recognition.audio import Audio, opened
from seqtrain.recognition.pipeline import GivenText, Pipeline
from seqtrain.recognition.stream import Stream
from seqtrain.recognition.words import Transcription
from seqtrain.scorers.precision import AskedPrecision
from seqtrain.search.options import SearchOptions
from seqtrain.search.phrases import Hotwords
from seqtrain.util.errors import InputError
from seqtrain.util.settings import Count, convert


class Recogniser:
    """Make one with `load`.

    Audio is a file's path, or an array of `[samples]` or `[samples, channels]`: floats from -1 to 1, or int16.
    An array is at `sample_rate`, which by default is the model's. Bad input raises a `ValueError`.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    @classmethod
    def load(
        cls,
        model: str | PathLike[str],
        graph: str | PathLike[str] | None = None,
        *,
        scorer: str | None = None,
        device: Literal["cpu", "cuda"] = "cpu",
        precision: AskedPrecision = "auto",
        threads: int = 1,
        **search: Any,
    ) -> "Recogniser":
        """Open a model file or an experiment folder. The keywords are the flags of `seqtrain transcribe`."""
        is_cuda = convert(device, Literal["cpu", "cuda"]) == "cuda"
        to_run = ModelToRun(Path(model), scorer, is_cuda, convert(threads, Count), convert(precision, AskedPrecision))
        given: dict[str, Any] = {"graph": graph, **search}
        files: dict[str, Any] = {
            name: Path(value) for name, value in given.items() if isinstance(value, str | PathLike)
        }
        pipeline = Pipeline(to_run, SearchOptions(**given | files))  # as paths, so that no name is taken for a command
        options = pipeline.options
        has_graph = options.graph and (Path(options.graph).is_file() or (options.folder / DECODING_GRAPH).exists())
        if has_graph or options.given("hotwords", "lm", "grammar"):
            pipeline.search  # noqa: B018, so that a fault shows now. A folder with only a lexicon serves for aligning.
        return cls(pipeline)

    @property
    def sample_rate(self) -> int:
        return self._pipeline.front_end.rate

    def transcribe(
        self, audio: Audio, sample_rate: int | None = None, *, hotwords: Hotwords | None = None
    ) -> Transcription:
        """Recognise a recording of any length. `hotwords` are phrases to favour, a weight for each, or their file."""
        search = self._pipeline.search_with(hotwords)
        with opened(audio, sample_rate, self.sample_rate) as sound:
            return self._pipeline.transcribe(sound, search)

    def align(self, audio: Audio, transcript: str | PathLike[str], sample_rate: int | None = None) -> Transcription:
        """Find the times of a transcript's words. A string is the text itself, and a path names its file."""
        typed = GivenText(transcript) if isinstance(transcript, str) else GivenText.read(Path(transcript))
        with opened(audio, sample_rate, self.sample_rate) as sound:
            return self._pipeline.align(sound, typed).transcription

    def stream(self, sample_rate: int | None = None, *, hotwords: Hotwords | None = None) -> Stream:
        """Start to recognise audio that comes in pieces."""
        settings = self._pipeline.model.scorer.settings
        if not settings.is_causal:
            raise InputError(f"a stream needs a causal scorer, such as dnn, tdnn or lstm. This is a {settings.name}")
        return Stream(self._pipeline, self.sample_rate if sample_rate is None else sample_rate, hotwords)

    def export_onnx(self, path: str | PathLike[str]) -> None:
        """Do as `seqtrain export` does."""
        from seqtrain.export.onnx_file import export_onnx

        export_onnx(replace(self._pipeline.to_run, cuda=False, precision="float32").load(), Path(path))
