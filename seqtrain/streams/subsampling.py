"""How a scorer shortens its input."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Subsampling:
    """Any stack of strided convolutions reduces to this: a frame sees `span` inputs, and moves by `stride`."""

    stride: int = 1
    span: int = 1

    def output_frames(self, length: int) -> int:
        return max(0, (length - self.span) // self.stride + 1)

    def then(self, later: "Subsampling") -> "Subsampling":
        return Subsampling(self.stride * later.stride, self.span + (later.span - 1) * self.stride)


NO_SUBSAMPLING = Subsampling()
