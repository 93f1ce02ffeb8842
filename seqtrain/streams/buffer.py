"""The utterance derivative buffer: scores come in by chunk and leave by utterance, and derivatives the other way."""

from collections.abc import Iterator, Sequence

from seqtrain.runtime.device import Array, zeros_beside
from seqtrain.streams.layout import Layout


class NotReady(RuntimeError):
    pass


class DerivativeBuffer:
    """It lives for one window and knows no criterion. Its matrices are of the scores' kind, on the host or a GPU."""

    def __init__(self, layout: Layout, keys: Sequence[str]) -> None:
        self._layout = layout
        self._keys = keys
        self._scores: list[Array] = []
        self._awaited = set(range(layout.num_chunks))
        self._results: dict[int, tuple[float, Array | None]] = {}

    def _places(self, chunk: int) -> Iterator[tuple[int, slice, tuple[slice, int]]]:
        """Yield each utterance that has scores in the chunk, which of its frames those are, and where they lie."""
        delay = self._layout.delay
        for utterance, stream, start, stop in self._layout.spans[chunk]:
            if stop > delay:
                first = max(start, delay)
                yield utterance, slice(first - delay, stop - delay), (slice(first - start, stop - start), stream)

    def put_scores(self, chunk: int, scores: Array) -> None:
        """Take a chunk's `[T, S, outputs]` scores."""
        if not self._scores:
            self._scores = [zeros_beside(scores, length, scores.shape[2]) for length in self._layout.lengths]
        for utterance, frames, place in self._places(chunk):
            self._scores[utterance][frames] = scores[place]
        self._awaited.discard(chunk)

    def scores(self) -> list[Array]:
        """Return a `[frames, outputs]` matrix for each utterance."""
        if self._awaited:
            chunk = min(self._awaited)
            key = self._keys[self._layout.spans[chunk][0].utterance]
            raise NotReady(f"{key}: its scores are not whole, as chunk {chunk} has not been scored")
        return self._scores

    def put_derivative(self, utterance: int, loss: float, grad: Array) -> None:
        self._results[utterance] = loss, grad

    def skip(self, utterance: int) -> None:
        self._results[utterance] = 0.0, None

    def _result(self, utterance: int) -> tuple[float, Array | None]:
        if utterance not in self._results:
            raise NotReady(f"{self._keys[utterance]}: its derivatives are not ready")
        return self._results[utterance]

    def derivatives(self, chunk: int) -> Array:
        """Lay out a chunk's `[T, S, outputs]` derivatives, which are zero in gaps and for skipped utterances."""
        found = [(self._result(utterance)[1], frames, place) for utterance, frames, place in self._places(chunk)]
        like = self.scores()[0]
        derivatives = zeros_beside(like, self._layout.frames_of(chunk), self._layout.num_streams, like.shape[1])
        for grad, frames, place in found:
            if grad is not None:
                derivatives[place] = grad[frames]
        return derivatives

    def objective(self, chunk: int) -> tuple[float, int]:
        """Return the chunk's share of the loss, each utterance's in proportion to its frames, and those frames."""
        share = 0.0
        counted = 0
        for utterance, frames, _ in self._places(chunk):
            loss, grad = self._result(utterance)
            if grad is not None:
                share += loss * (frames.stop - frames.start) / len(grad)
                counted += frames.stop - frames.start
        return share, counted
