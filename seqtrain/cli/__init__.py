"""The command line: parse options, make one library call, show the result.

Each command imports what it needs when it runs, so that `--help` loads neither numpy nor numba.
"""

from seqtrain.cli import (  # noqa: F401
    audio_commands,
    build_command,
    criterion_commands,
    data_commands,
    decoding_commands,
    file_commands,
    model_commands,
    preparation_commands,
    text_commands,
    train_command,
)
from seqtrain.cli.process import main

__all__ = ["main"]
