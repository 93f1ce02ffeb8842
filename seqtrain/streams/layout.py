"""Where the utterances of one window lie: S streams, cut into K chunks."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqtrain.streams.chunk import Chunk
from seqtrain.streams.subsampling import NO_SUBSAMPLING, Subsampling
from seqtrain.util.arrays import Floats


class Span(NamedTuple):
    """Positions `[start, stop)` of an utterance, which lie at the top of one stream of one chunk."""

    utterance: int
    stream: int
    start: int
    stop: int


@dataclass(frozen=True)
class Layout:
    """An utterance takes `delay` more positions than it has frames: the score of frame t comes at t + delay."""

    lengths: Sequence[int]
    delay: int
    num_streams: int
    spans: list[list[Span]]  # by chunk

    @property
    def num_chunks(self) -> int:
        return len(self.spans)

    def frames_of(self, chunk: int) -> int:
        return max(span.stop - span.start for span in self.spans[chunk])

    @property
    def positions(self) -> int:
        """All that a scorer works on: frames, delay and gaps."""
        return self.num_streams * sum(map(self.frames_of, range(self.num_chunks)))

    def subsampled(self, subsampling: Subsampling) -> "Layout":
        """Lay out the scores of a scorer that shortens its input. It takes each utterance whole."""
        if subsampling == NO_SUBSAMPLING:
            return self
        lengths = list(map(subsampling.output_frames, self.lengths))
        spans = [[span._replace(stop=lengths[span.utterance]) for span in chunk] for chunk in self.spans]
        return Layout(lengths, self.delay, self.num_streams, spans)

    def chunk(self, index: int, inputs: Sequence[Floats], noise_keys: Sequence[int] | None = None) -> Chunk:
        """Interleave the `[frames, D]` inputs into one minibatch.

        A last frame repeats through the delay; gaps are zero.
        """
        shape = self.frames_of(index), self.num_streams
        frames = np.zeros((*shape, inputs[0].shape[1]), inputs[0].dtype)
        lengths = np.zeros(self.num_streams, np.int64)
        reset = np.ones(self.num_streams, bool)
        noise = np.zeros(shape, np.uint32)
        for utterance, stream, start, stop in self.spans[index]:
            real = inputs[utterance][start:stop]
            frames[: len(real), stream] = real
            frames[len(real) : stop - start, stream] = inputs[utterance][-1]
            lengths[stream] = stop - start
            reset[stream] = start == 0
            if noise_keys is not None:
                noise[: stop - start, stream] = np.arange(start, stop) + noise_keys[utterance]
        return Chunk(frames, lengths, reset, None if noise_keys is None else noise)


def lay_out(lengths: Sequence[int], max_streams: int, chunk_frames: int | None, delay: int = 0) -> Layout:
    """Lay utterances in streams.

    Longest first, each utterance goes to the stream that is free soonest, and starts on a chunk boundary.

    With no `chunk_frames`, no utterance is cut.
    """
    chunk_frames = chunk_frames or max(lengths) + delay
    rounds = -(-len(lengths) // max_streams)
    num_streams = -(-len(lengths) // rounds)  # no more than those rounds can fill
    free = [(0, stream) for stream in range(num_streams)]
    spans: list[list[Span]] = []
    for utterance in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        chunk, stream = heapq.heappop(free)
        end = lengths[utterance] + delay
        for start in range(0, end, chunk_frames):
            if chunk == len(spans):
                spans.append([])
            spans[chunk].append(Span(utterance, stream, start, min(start + chunk_frames, end)))
            chunk += 1
        heapq.heappush(free, (chunk, stream))
    return Layout(lengths, delay, num_streams, spans)
