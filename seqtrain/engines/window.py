"""A window's two passes: the exact whole-utterance gradient, in the activation memory of one chunk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from seqtrain.criteria.objective import Supervisions
from seqtrain.criteria.protocol import Derivative, ErrorCount
from seqtrain.runtime.device import Array
from seqtrain.runtime.threads import stop_if_unwanted
from seqtrain.scorers.protocol import Scorer, State, Tape
from seqtrain.streams.buffer import DerivativeBuffer
from seqtrain.streams.chunk import Chunk
from seqtrain.streams.layout import lay_out
from seqtrain.util.arrays import Floats, bytes_in
from seqtrain.util.errors import Skip


@dataclass(frozen=True)
class Utterance:
    key: str
    inputs: Floats  # [frames, the scorer's inputs]
    supervisions: Supervisions = field(default_factory=list)
    noise_key: int | None = None  # seeds its dropout; None outside training
    count_word_errors: Callable[[Floats], ErrorCount] | None = None  # in its outputs


class Window:
    """Call `forward`, `take_derivatives`, and then one of the two backward passes."""

    def __init__(
        self, scorer: Scorer, utterances: Sequence[Utterance], streams: int, chunk_frames: int, tape_bytes: int = 0
    ) -> None:
        lengths = [len(each.inputs) for each in utterances]
        self.utterances = utterances
        self._input_layout = lay_out(lengths, streams, chunk_frames if scorer.can_be_chunked else None, scorer.delay)
        self.layout = self._input_layout.subsampled(scorer.subsampling)  # of the scores
        self.buffer = DerivativeBuffer(self.layout, [each.key for each in utterances])
        self._scorer = scorer
        self._tape_bytes = tape_bytes
        self._start_states: list[State] = []  # by chunk
        self._tapes: dict[int, Tape] = {}  # of the latest chunks
        self._tape_sizes: dict[int, int] = {}

    def forward(self, *, record: bool) -> list[Array]:
        """Compute each utterance's `[frames, outputs]` scores.

        With `record`, the last chunk keeps its tape, and so do as many before it as fit in `tape_bytes`.
        """
        state = self._scorer.initial_state(self.layout.num_streams)
        for index in range(self.layout.num_chunks):
            stop_if_unwanted()
            self._make_room_for_a_tape()
            self._start_states.append(state)
            scores, state, tape = self._scorer.forward(self._chunk(index), state, record=record)
            self.buffer.put_scores(index, scores)
            if record:
                self._tapes[index] = tape
            del tape  # or it would outlive its eviction
        return self.buffer.scores()

    def take_derivatives(self, results: Sequence[Derivative | Skip]) -> None:
        """Fill the buffer. A transducer's joint lies behind it, and so goes backward at once."""
        for index, result in enumerate(results):
            if isinstance(result, Skip):
                self.buffer.skip(index)
            else:
                self.buffer.put_derivative(index, result.loss, result.grad)
        of_joint = [each for result in results if isinstance(result, Derivative) for each in result.joint]
        if of_joint and self._scorer.joint:
            self._scorer.joint.backward(of_joint)

    def backward(self) -> None:
        """Go from the last chunk to the first, handing the state's gradient back. A chunk with no tape is replayed."""
        d_state = None
        for index in reversed(range(self.layout.num_chunks)):
            tape = self._tapes.pop(index, None)
            if tape is None:
                _, _, tape = self._scorer.forward(self._chunk(index), self._start_states[index], record=True)
            d_state = self._scorer.backward(tape, self.buffer.derivatives(index), d_state)

    def backward_by_chunk(self, update: Callable[[float, int], None]) -> None:
        """Keep CNTK's schedule: `update(loss share, frames)` after each chunk.

        Derivatives go stale, and none crosses.
        """
        state = self._start_states[0]
        for index in range(self.layout.num_chunks):
            _, state, tape = self._scorer.forward(self._chunk(index), state, record=True)
            self._scorer.backward(tape, self.buffer.derivatives(index), None)
            update(*self.buffer.objective(index))

    def _chunk(self, index: int) -> Chunk:
        inputs = [each.inputs for each in self.utterances]
        noise_keys = [each.noise_key for each in self.utterances if each.noise_key is not None]
        return self._input_layout.chunk(index, inputs, noise_keys or None)

    def _make_room_for_a_tape(self) -> None:
        """Drop the oldest tapes until one as large as the largest so far would fit."""
        if not self._tapes:
            return
        latest = max(self._tapes)
        self._tape_sizes[latest] = bytes_in(self._tapes[latest])
        needed = max(self._tape_sizes.values())
        while self._tapes and sum(map(self._tape_sizes.__getitem__, self._tapes)) + needed > self._tape_bytes:
            del self._tapes[min(self._tapes)]
