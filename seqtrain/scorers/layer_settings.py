"""The kinds of layer that a built-in scorer is a list of. The numba, PyTorch and ONNX back ends each walk that list.

Each kind is a product, which a bias, an activation, LayerNorm, dropout and a residual connection follow.
"""

from typing import Annotated, Literal

from msgspec import Meta

from seqtrain.util.settings import Count, Settings

ActivationName = Literal["relu", "sigmoid", "tanh", "linear"]
Dilation = Annotated[int, Meta(ge=1, le=100)]
Lookahead = Annotated[int, Meta(ge=0, le=100)]


class LayerSettings(Settings, frozen=True, tag_field="kind"):
    width: Count = 256
    activation: ActivationName = "relu"
    layer_norm: bool = True
    residual: bool = True  # where the input is as wide as the output

    @property
    def outputs(self) -> int:
        return self.width

    @property
    def delay(self) -> int:
        """The frames that it looks ahead, and so by which its output lags its input."""
        return 0

    @property
    def needs_whole_utterance(self) -> bool:
        return False

    def adds_input(self, inputs: int) -> bool:
        return self.residual and inputs == self.outputs


class DenseLayer(LayerSettings, frozen=True, tag="dense"):
    pass


class TdnnLayer(LayerSettings, frozen=True, tag="tdnn"):
    dilation: Dilation = 1  # it sees frames t - d, t and t + d

    @property
    def delay(self) -> int:
        return self.dilation


class LstmLayer(LayerSettings, frozen=True, tag="lstm"):
    activation: ActivationName = "linear"  # it has its gates
    bidirectional: bool = False  # with `width` for each direction
    lookahead: Lookahead = 0

    @property
    def outputs(self) -> int:
        return 2 * self.width if self.bidirectional else self.width

    @property
    def delay(self) -> int:
        return self.lookahead

    @property
    def needs_whole_utterance(self) -> bool:
        return self.bidirectional


AnyLayer = DenseLayer | TdnnLayer | LstmLayer
