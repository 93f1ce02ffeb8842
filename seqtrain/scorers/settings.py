"""The TOML table `[scorer]`."""

from collections.abc import Iterator
from typing import Annotated, TypeVar

from msgspec import UNSET, Meta, UnsetType

from seqtrain.scorers.layer_settings import (
    ActivationName,
    AnyLayer,
    Conv2dLayer,
    DenseLayer,
    Dilation,
    Lookahead,
    LstmLayer,
    TdnnLayer,
)
from seqtrain.streams.subsampling import Subsampling
from seqtrain.transducer.settings import JointSettings
from seqtrain.util.errors import InputError
from seqtrain.util.settings import BelowOne, Count, Settings

T = TypeVar("T")

STACK = "stack"
BUILT_IN = "dnn", "tdnn", "lstm", "blstm", STACK
CONFORMER = "conformer"
CONFORMER_SUBSAMPLING = Subsampling(stride=4, span=7)
IMPORTED = "imported"


class Origin(Settings, frozen=True):
    """What `import-hf` keeps of a model besides its weights. The vocabulary is as it was there, for `export-hf`."""

    config: str  # JSON
    tokens: tuple[str, ...] = ()
    blank: int = 0
    word_delimiter: str | None = None
    unknown: str | None = None
    is_lower_case: bool = False
    has_phones: bool = False
    language: str | UnsetType = UNSET  # of MMS


class ScorerSettings(Settings, frozen=True):
    """`width`, `activation` and `dilation` take one value for all hidden layers, or a list."""

    name: str = "tdnn"  # or module:factory, for PyTorch
    layers: Annotated[int, Meta(ge=0, le=100)] | Annotated[tuple[AnyLayer, ...], Meta(max_length=100)] = 5
    width: Count | tuple[Count, ...] = 256
    activation: ActivationName | tuple[ActivationName, ...] = "relu"  # dnn, tdnn
    layer_norm: bool = True
    residual: bool = True  # tdnn, lstm, blstm
    dropout: BelowOne = 0.1
    dilation: Dilation | tuple[Dilation, ...] | None = None  # tdnn; by default 1, 1, 2, 2, 3, ...
    lookahead: Lookahead = 5  # lstm
    options: dict[str, object] | UnsetType = UNSET  # the keywords of a factory, or an imported model's dropouts
    heads: Count | UnsetType = UNSET  # conformer
    kernel: Count | UnsetType = UNSET  # conformer
    imported: Origin | UnsetType = UNSET
    channels: Annotated[tuple[Count, ...], Meta(max_length=10)] = ()  # tdnn: of the convolutions in front
    bands: Count = 40  # of the features, for those
    joint: JointSettings | UnsetType = UNSET  # of a transducer; its criterion shapes it

    def __post_init__(self) -> None:
        names = (*BUILT_IN, CONFORMER)
        if self.name not in names and not self.is_users_code and not (self.name == IMPORTED and self.imported):
            raise ValueError(f"unknown scorer {self.name}: use one of {', '.join(names)}, or module:factory")
        if (self.name == STACK) != isinstance(self.layers, tuple):
            raise ValueError(f'a list of layers goes with name = "{STACK}", and a number with the others')
        if self.channels and self.name != "tdnn":
            raise ValueError(f"channels are for tdnn, and not for {self.name}")

    @property
    def is_module(self) -> bool:
        """Whether it needs PyTorch."""
        return self.name not in BUILT_IN

    @property
    def is_users_code(self) -> bool:
        return ":" in self.name

    @property
    def origin(self) -> Origin:
        assert self.imported is not UNSET
        return self.imported

    @property
    def depth(self) -> int:
        """The number of hidden layers."""
        return len(self.channels) + self._count

    @property
    def _count(self) -> int:
        return len(self.layers) if isinstance(self.layers, tuple) else self.layers

    @property
    def is_causal(self) -> bool:
        """Whether it looks only a fixed way ahead, and so can be cut into chunks."""
        return not self.is_module and not any(layer.needs_whole_utterance for layer in self.hidden_layers())

    @property
    def delay(self) -> int:
        """The frames by which a built-in scorer's scores lag its input."""
        return 0 if self.is_module else sum(layer.delay for layer in self.hidden_layers())

    def hidden_layers(self) -> tuple[AnyLayer, ...]:
        """Give the list that a built-in scorer stands for."""
        if isinstance(self.layers, tuple):
            return self.layers
        return *self._convolutions(), *map(self._named_layer, range(self.layers))

    def _convolutions(self) -> Iterator[Conv2dLayer]:
        """Each but the first halves the bands, and only the last is normalised."""
        bands = self.bands
        for number, channels in enumerate(self.channels, 1):
            is_first = number == 1
            layer = Conv2dLayer(
                channels,
                layer_norm=self.layer_norm and number == len(self.channels),
                bands=bands,
                stride=1 if is_first else 2,
                channels_first=is_first,
            )
            yield layer
            bands = layer.output_bands

    def _named_layer(self, depth: int) -> AnyLayer:
        width = self._by_layer("width", self.width)[depth]
        activations: tuple[ActivationName, ...] = self._by_layer("activation", self.activation)
        dilation = 1 + depth // 2 if self.dilation is None else self._by_layer("dilation", self.dilation)[depth]
        residual = self.residual and depth > 0
        if self.name == "dnn":
            return DenseLayer(width, activations[depth], self.layer_norm, residual=False)
        if self.name == "tdnn":
            return TdnnLayer(width, activations[depth], self.layer_norm, residual, dilation)
        lookahead = self.lookahead if self.name == "lstm" and depth == 0 else 0
        return LstmLayer(width, "linear", self.layer_norm, residual, self.name == "blstm", lookahead)

    def conformer_sizes(self) -> tuple[int, int, int]:
        """Give the width, the attention heads and the convolution's kernel."""
        width = self.width
        if not (isinstance(width, int) and self.heads and width % (2 * self.heads) == 0):
            raise InputError("a conformer's scorer.width must be one number, and a multiple of twice scorer.heads")
        if not self.kernel or self.kernel % 2 == 0:
            raise InputError("scorer.kernel must be odd")
        return width, self.heads, self.kernel

    def _by_layer(self, setting: str, value: T | tuple[T, ...]) -> tuple[T, ...]:
        if not isinstance(value, tuple):
            return (value,) * self._count
        if len(value) != self._count:
            raise InputError(f"scorer.{setting} has {len(value)} values, but there are {self._count} layers")
        return value
