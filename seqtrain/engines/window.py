"""The window step: the exact whole-utterance gradient, with the activation memory of one chunk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from seqtrain.criteria.protocol import Derivative
from seqtrain.streams.buffer import DerivativeBuffer
from seqtrain.streams.chunk import Chunk
from seqtrain.streams.layout import lay_out
from seqtrain.util.arrays import Floats, bytes_in
from seqtrain.util.errors import Skip


class Scorer(Protocol):
    delay: int
    can_be_chunked: bool

    def initial_state(self, streams: int) -> Any: ...

    def forward(self, chunk: Chunk, state: Any, *, record: bool) -> tuple[Floats, Any, Any]: ...

    def backward(self, tape: Any, d_scores: Floats, d_state: Any) -> Any: ...


@dataclass(frozen=True)
class Utterance:
    key: str
    inputs: Floats
    supervision: Any = None
    noise_key: int | None = None  # seeds its dropout; None outside training


class Window:
    """Call `forward`, `take_derivatives`, and then one of the two backward passes."""

    def __init__(
        self, scorer: Scorer, utterances: Sequence[Utterance], streams: int, chunk_frames: int, tape_bytes: int = 0
    ) -> None:
        self._tape_bytes = tape_bytes
        self._scorer = scorer
        self._utterances = utterances
        lengths = [len(each.inputs) for each in utterances]
        self.layout = lay_out(lengths, streams, chunk_frames if scorer.can_be_chunked else None, scorer.delay)
        self.buffer = DerivativeBuffer(self.layout, [each.key for each in utterances])
        self._starts: list[Any] = []
        self._tapes: dict[int, Any] = {}

    def _chunk(self, index: int) -> Chunk:
        keys = [each.noise_key for each in self._utterances if each.noise_key is not None]
        return self.layout.chunk(index, [each.inputs for each in self._utterances], keys or None)

    def forward(self, *, record: bool) -> list[Floats]:
        """Each utterance's scores. With `record`, a second forward pass is spared to the last chunk, and to as many
        before it as fit in `tape_bytes`."""
        state = self._scorer.initial_state(self.layout.num_streams)
        sizes = list[int]()
        for index in range(self.layout.num_chunks):
            while self._tapes and sum(sizes[min(self._tapes) :]) + max(sizes) > self._tape_bytes:
                del self._tapes[min(self._tapes)]
            self._starts.append(state)
            scores, state, self._tapes[index] = self._scorer.forward(self._chunk(index), state, record=record)
            sizes.append(bytes_in(self._tapes[index]) if index + 1 < self.layout.num_chunks else 0)
            self.buffer.put_scores(index, scores)
            if not record:
                self._tapes.clear()
        return self.buffer.scores()

    def take_derivatives(self, results: Sequence[Derivative | Skip]) -> None:
        for index, result in enumerate(results):
            if isinstance(result, Skip):
                self.buffer.skip(index)
            else:
                self.buffer.put_derivative(index, result.loss, result.grad)

    def backward(self) -> None:
        """From the last chunk to the first, handing the state's gradient back."""
        d_state = None
        for index in reversed(range(self.layout.num_chunks)):
            if (tape := self._tapes.pop(index, None)) is None:
                _, _, tape = self._scorer.forward(self._chunk(index), self._starts[index], record=True)
            d_state = self._scorer.backward(tape, self.buffer.derivatives(index), d_state)

    def backward_by_chunk(self, update: Callable[[float, int], None]) -> None:
        """CNTK's schedule: `update(loss share, frames)` after each chunk, so derivatives go stale, and none crosses."""
        state = self._starts[0]
        for index in range(self.layout.num_chunks):
            _, state, tape = self._scorer.forward(self._chunk(index), state, record=True)
            self._scorer.backward(tape, self.buffer.derivatives(index), None)
            update(*self.buffer.objective(index))
