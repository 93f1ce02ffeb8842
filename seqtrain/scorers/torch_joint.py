"""The joint of a PyTorch scorer: a stateless predictor as the built-in scorers have, or a pretrained model's LSTM."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from seqtrain.runtime.device import Array, on_host, sent_to
from seqtrain.scorers.stateless_joint import EMBEDDING_BOUND, contexts_of
from seqtrain.transducer.joint import JointGradient
from seqtrain.transducer.settings import BLANK, JointSettings
from seqtrain.transducer.stepping import Products, SteppingJoint
from seqtrain.transducer.tiles import Head
from seqtrain.util.arrays import Ints


class TorchJoint(nn.Module):
    """Its parameters are those of `parameter_shapes`."""

    def __init__(self, settings: JointSettings, is_on_host: bool = True) -> None:
        super().__init__()
        width = settings.width
        self.settings = settings
        self.search_products: Products = {}
        self._is_on_host = is_on_host
        if settings.lstm_layers:
            self.embedding = nn.Embedding(settings.labels, width)
            self.lstm = nn.LSTM(width, width, settings.lstm_layers, batch_first=True)
            self.projection = nn.Linear(width, width)
        else:
            self.embeddings = nn.Parameter(torch.empty(settings.context, settings.labels, width))
            nn.init.uniform_(self.embeddings, -EMBEDDING_BOUND, EMBEDDING_BOUND)
        self._modules["head"] = nn.Linear(width, settings.logits)  # the attribute is the protocol's

    @property
    def head(self) -> Head:
        return Head(*map(self._as_scores, self._modules["head"].parameters()))

    def predict(self, labels: Sequence[Ints]) -> list[Array]:
        with torch.no_grad():
            return list(map(self._as_scores, self(labels)))

    def backward(self, gradients: Sequence[JointGradient]) -> None:
        weights = self._modules["head"].parameters()
        for parameter, parts in zip(weights, zip(*(each.head for each in gradients), strict=True), strict=True):
            for each, part in zip(gradients, parts, strict=True) if parameter.requires_grad else ():
                parameter.grad.add_(torch.as_tensor(part), alpha=each.weight)
        predicted = self([labels for each in gradients for labels in each.labels])
        if predicted[0].requires_grad:
            grads = [each.weight * torch.as_tensor(part) for each in gradients for part in each.predicted]
            torch.autograd.backward(predicted, grads)

    def stepping(self) -> SteppingJoint:
        arrays = {name: on_host(each) for name, each in self.named_parameters()}
        return SteppingJoint(self.settings, arrays, self.search_products)

    def forward(self, labels: Sequence[Ints]) -> list[Tensor]:
        device = next(self.parameters()).device
        if not self.settings.lstm_layers:
            contexts = (sent_to(device, contexts_of(each, self.settings.context)) for each in labels)
            return [sum(map(nn.functional.embedding, each, self.embeddings)) for each in contexts]
        started = [torch.from_numpy(np.r_[BLANK, each].astype(np.int64)) for each in labels]
        hidden, _ = self.lstm(self.embedding(pad_sequence(started, batch_first=True).to(device)))
        return [own[: len(each)] for own, each in zip(self.projection(hidden), started, strict=True)]

    def _as_scores(self, tensor: Tensor) -> Array:
        return on_host(tensor) if self._is_on_host else tensor.detach()
