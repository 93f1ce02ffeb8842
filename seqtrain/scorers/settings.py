"""The TOML table `[scorer]`."""

from typing import Annotated, Literal, NamedTuple, TypeVar

from msgspec import UNSET, Meta, UnsetType

from seqtrain.streams.subsampling import Subsampling
from seqtrain.util.errors import InputError
from seqtrain.util.settings import BelowOne, Count, Settings

T = TypeVar("T")

BUILT_IN = "dnn", "tdnn", "lstm", "blstm"
CONFORMER = "conformer"
CONFORMER_SUBSAMPLING = Subsampling(stride=4, span=7)
IMPORTED = "imported"

ActivationName = Literal["relu", "sigmoid", "tanh", "linear"]
_Dilation = Annotated[int, Meta(ge=1, le=100)]


class HiddenLayer(NamedTuple):
    width: int
    activation: ActivationName
    dilation: int


class Origin(Settings, frozen=True):
    """What `import-hf` keeps of a model besides its weights. The vocabulary is as it was there, for `export-hf`."""

    config: str  # JSON
    tokens: tuple[str, ...] = ()
    blank: int = 0
    word_delimiter: str | None = None
    unknown: str | None = None
    is_lower_case: bool = False
    has_phones: bool = False


class ScorerSettings(Settings, frozen=True):
    """`width`, `activation` and `dilation` take one value for all hidden layers, or a list."""

    name: str = "tdnn"  # or module:factory, for PyTorch
    layers: Annotated[int, Meta(ge=0, le=100)] = 5
    width: Count | tuple[Count, ...] = 256
    activation: ActivationName | tuple[ActivationName, ...] = "relu"  # dnn, tdnn
    layer_norm: bool = True
    residual: bool = True  # tdnn, lstm, blstm
    dropout: BelowOne = 0.1
    dilation: _Dilation | tuple[_Dilation, ...] | None = None  # tdnn; by default 1, 1, 2, 2, 3, ...
    lookahead: Annotated[int, Meta(ge=0, le=100)] = 5  # lstm
    options: dict[str, object] | UnsetType = UNSET  # the keywords of a factory, or an imported model's dropouts
    heads: Count | UnsetType = UNSET  # conformer
    kernel: Count | UnsetType = UNSET  # conformer
    imported: Origin | UnsetType = UNSET

    def __post_init__(self) -> None:
        names = (*BUILT_IN, CONFORMER)
        if self.name not in names and not self.is_users_code and not (self.name == IMPORTED and self.imported):
            raise ValueError(f"unknown scorer {self.name}: use one of {', '.join(names)}, or module:factory")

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
    def is_causal(self) -> bool:
        """Whether it looks only a fixed way ahead."""
        return self.name in ("dnn", "tdnn", "lstm")

    @property
    def is_recurrent(self) -> bool:
        return self.name in ("lstm", "blstm")

    @property
    def delay(self) -> int:
        """The frames that a built-in scorer looks ahead, and so by which its scores lag its input."""
        if self.name == "tdnn":
            return sum(layer.dilation for layer in self.hidden_layers())
        return self.lookahead if self.name == "lstm" else 0

    def hidden_layers(self) -> list[HiddenLayer]:
        """Describe each hidden layer of a built-in scorer. An LSTM's has no activation but its own gates."""
        usual_dilations = tuple(1 + depth // 2 for depth in range(self.layers))
        widths = self._by_layer("width", self.width)
        activations: tuple[ActivationName, ...] = self._by_layer("activation", self.activation)
        dilations = self._by_layer("dilation", usual_dilations if self.dilation is None else self.dilation)
        return [
            HiddenLayer(width, "linear" if self.is_recurrent else activation, dilation)
            for width, activation, dilation in zip(widths, activations, dilations, strict=True)
        ]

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
            return (value,) * self.layers
        if len(value) != self.layers:
            raise InputError(f"scorer.{setting} has {len(value)} values, but there are {self.layers} layers")
        return value
