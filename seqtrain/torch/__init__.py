"""seqtrain's criteria as losses for your own PyTorch training loop. docs/pytorch.md describes them."""

from typing import TYPE_CHECKING

from seqtrain.util.extras import from_extra

from_extra("torch", "torch")

from seqtrain.torch.ctc import CTCLoss, ctc_loss  # noqa: E402
from seqtrain.torch.transducer import joint_loss, rnnt_loss, tdt_loss  # noqa: E402

if TYPE_CHECKING:
    from seqtrain.torch.criterion import CriterionLoss

__all__ = ["CTCLoss", "CriterionLoss", "ctc_loss", "joint_loss", "rnnt_loss", "tdt_loss"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that CTC needs nothing that reads files.
    if name != "CriterionLoss":
        raise AttributeError(f"module 'seqtrain.torch' has no attribute {name!r}")
    from seqtrain.torch.criterion import CriterionLoss

    return CriterionLoss
