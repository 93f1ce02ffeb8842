"""Runs in an environment that has torchaudio. For each line of stdin it times the loss of the arrays in a file."""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from torchaudio.functional import rnnt_loss

torch.set_num_threads(1)
folder = Path(sys.argv[1])
logits, *rest = (torch.from_numpy(each) for each in np.load(folder / "batch.npz").values())
logits.requires_grad_()
for _ in sys.stdin:
    logits.grad = None
    start = time.process_time()
    rnnt_loss(logits, *rest, blank=0, reduction="sum").backward()
    seconds = time.process_time() - start
    np.save(folder / "grad.npy", logits.grad.numpy())
    print(seconds, flush=True)
