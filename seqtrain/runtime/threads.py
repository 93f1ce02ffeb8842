"""Spreading a stream of work over threads."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_worker = threading.local()


def map_in_order(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[tuple[Item, Result]]:
    """Yield each item with its result.

    Unlike Executor.map, it reads only a little ahead, so memory does not grow with the stream.
    """
    if threads == 1:
        yield from ((item, work(item)) for item in items)
        return
    waiting: deque[tuple[Item, Future[Result]]] = deque()
    is_over = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=setattr, initargs=(_worker, "is_over", is_over))
    try:
        for item in items:
            waiting.append((item, pool.submit(work, item)))
            if len(waiting) > 2 * threads:
                first, future = waiting.popleft()
                yield first, future.result()
        yield from ((item, future.result()) for item, future in waiting)
    finally:
        is_over.set()
        pool.shutdown(cancel_futures=True)


def stop_if_unwanted() -> None:
    """End a thread of `map_in_order` whose caller has gone, as after Ctrl-C. Long work calls this now and then."""
    if hasattr(_worker, "is_over") and _worker.is_over.is_set():
        raise CancelledError


def one_ahead(work: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
    """Make each result in the background, while the caller uses the one before."""
    with ThreadPoolExecutor(1) as pool:
        waiting = None
        for item in items:
            ready = waiting
            waiting = pool.submit(work, item)
            if ready:
                yield ready.result()
        if waiting:
            yield waiting.result()


class Team(ThreadPoolExecutor):
    """So many threads, the caller's among them."""

    def __init__(self, size: int) -> None:
        super().__init__(max(1, size - 1))
        self.size = size

    def each(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        first, *others = items
        waiting = [self.submit(work, item) for item in others]
        return [work(first), *(future.result() for future in waiting)]

    def take_turns(self, work: Callable[[Item], object], items: Iterable[Item]) -> None:
        """Let each thread take the next item when it is free."""
        waiting = iter(list(items))
        self.each(lambda _: list(map(work, waiting)), range(self.size))

    def on_parts(self, work: Callable[[slice], object], length: int) -> None:
        self.each(work, even_parts(length, self.size))


def even_parts(length: int, count: int) -> list[slice]:
    return [slice(i * length // count, (i + 1) * length // count) for i in range(count)]
