"""What the lines of a log look like, on the terminal and in a file."""

import logging

from seqtrain.util.text import printable


def line_of(record: logging.LogRecord) -> str:
    label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
    return label + printable(record.getMessage())


class EachWarningOnce(logging.Filter):
    """What is read in every epoch warns only the first time."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        message = record.getMessage()
        is_new = message not in self._seen
        self._seen.add(message)
        return is_new
