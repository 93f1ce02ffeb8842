import pytest

from seqtrain.training.trainer import Trainer


@pytest.fixture
def stopped_by_a_full_disk(fails, monkeypatch):
    """Run a command until its disk fills up in the second epoch."""

    def stop(*arguments):
        close_epoch = Trainer._close_epoch

        def once(trainer):
            if trainer._progress.epoch == 2:
                raise OSError("full")
            close_epoch(trainer)

        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "_close_epoch", once)
            fails(*arguments, saying="full")

    return stop
