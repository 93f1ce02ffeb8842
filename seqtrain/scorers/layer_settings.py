"""The kinds of layer that a built-in scorer is a list of. The numba, PyTorch and ONNX back ends each walk that list.

Each kind is a product, which a bias, an activation, LayerNorm, dropout and a residual connection follow.
"""

from typing import Annotated, Literal

from msgspec import Meta

from seqtrain.util.errors import InputError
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


class Conv2dLayer(TdnnLayer, frozen=True, tag="conv2d"):
    """It sees three frames of three neighbouring bands, with the same weights in every band. `width` is its channels.

    A frame holds each band's channels together, or with `channels_first` each channel's bands, as spliced features do.
    """

    width: Count = 32
    residual: bool = False
    bands: Count = 1  # of its input
    stride: Literal[1, 2] = 1  # along the bands
    channels_first: bool = False

    @property
    def output_bands(self) -> int:
        return -(-self.bands // self.stride)

    @property
    def outputs(self) -> int:
        return self.output_bands * self.width

    def input_channels(self, inputs: int) -> int:
        if inputs % self.bands:
            raise InputError(f"a convolution over {self.bands} bands cannot take frames of {inputs} values")
        return inputs // self.bands

    def adds_input(self, inputs: int) -> bool:
        return super().adds_input(inputs) and not self.channels_first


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


AnyLayer = DenseLayer | TdnnLayer | Conv2dLayer | LstmLayer
