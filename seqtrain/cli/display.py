"""Results go to stdout, and progress to stderr."""

import json
import logging
import math
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

from seqtrain.util.text import printable
from seqtrain.util.watcher import Watcher

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
_CLEAR_LINE = "\r\x1b[K"


def say(line: object) -> None:
    """Print a line for people. Words and keys in it cannot act on the terminal."""
    print(printable(str(line)))


def show(facts: Mapping[str, object], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    for name, value in facts.items():
        say(f"{name.replace('_', ' ')}: {_plain(value)}")


def _plain(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {each}" for name, each in value.items() if each is not None)
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, float):
        return f"{value:.6g}"
    return "none" if value is None else str(value)


@contextmanager
def progress() -> Iterator[Watcher]:
    """Give a function of the share done and a status, which draws a bar on a terminal and logs lines elsewhere."""
    start = 0.0
    last_line = 0.0
    first_done = last_done = math.inf

    def with_time_left(done: float, status: str) -> str:
        nonlocal start, last_line, first_done, last_done
        if done < last_done:  # a new piece of work, which a resumed run starts in the middle of
            start = last_line = time.monotonic()
            first_done = done
        last_done = done
        if done == first_done:
            return status
        return (
            f"{status}, {timedelta(seconds=round((time.monotonic() - start) * (1 - done) / (done - first_done)))} left"
        )

    def write_line(done: float, status: str) -> None:
        nonlocal last_line
        line = with_time_left(done, status)
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info("%.0f%%: %s", 100 * done, line)

    if not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO)):
        yield write_line
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = BarColumn(bar_width=None), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, expand=True) as bar:
        task = bar.add_task("checking the data", total=None)
        yield lambda done, status: bar.update(task, total=1, completed=done, description=with_time_left(done, status))


def show_partial(text: str) -> None:
    """Show the end of a growing text on stderr: in place on a terminal, and else line by line. No text clears it."""
    end = printable(text[1 - shutil.get_terminal_size().columns :])
    if sys.stderr.isatty():
        print(f"{_CLEAR_LINE}{end}", end="", file=sys.stderr, flush=True)
    elif text:
        print(f"partial: {end}", file=sys.stderr, flush=True)
