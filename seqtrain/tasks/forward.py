"""`seqtrain forward`."""

import logging
from pathlib import Path

from seqtrain.engines.loading import ModelToRun
from seqtrain.features.losses import check_skips
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.writing import reserve_table, write_table
from seqtrain.runtime.job import WHOLE, Job
from seqtrain.util.outputs import together
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)


def write_log_likelihoods(to_run: ModelToRun, data_dir: Path, wspecifier: str, job: Job = WHOLE) -> None:
    tally = Tally()
    with together(), to_run.open() as model:
        reserve_table(wspecifier, MATRIX)
        data = DataDir(data_dir)
        with write_table(wspecifier, MATRIX) as write:
            for key, outputs in to_run.outputs(model, data, tally, job):
                write(key, model.outputs.log_likelihoods(outputs))
                tally.count(key)
            check_skips(tally, data)
    log.info("%s; decode with an acoustic scale of %g", tally, model.outputs.acoustic_scale)
