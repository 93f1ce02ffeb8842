"""What a transducer's joint is made of."""

from typing import Annotated

from msgspec import Meta

from seqtrain.transducer.alignments import check_durations
from seqtrain.util.settings import Count, Natural, Settings

BLANK = 0

Durations = Annotated[tuple[Annotated[int, Meta(ge=0, le=100)], ...], Meta(max_length=32)]
Context = Annotated[int, Meta(ge=1, le=16)]


class JointSettings(Settings, frozen=True):
    """logits = head(relu(the encoder's vector + the predictor's)). Those of the durations follow the labels'."""

    labels: Count  # with the blank
    width: Count
    durations: Durations = ()  # in frames; RNN-T has none
    context: Context = 2  # the labels that a stateless predictor sees
    lstm_layers: Natural = 0  # with some, the predictor is an LSTM

    def __post_init__(self) -> None:
        if self.durations:
            check_durations(self.durations)

    @property
    def criterion(self) -> str:
        return "tdt" if self.durations else "rnnt"

    @property
    def logits(self) -> int:
        return self.labels + len(self.durations)
