"""Threads that work beside the network, so that its device is not kept waiting."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@contextmanager
def workers(count: int = 1, cores: int = 1) -> Iterator[Executor]:
    """Open a pool of `count` threads, each using `cores` cores. On exit, unstarted work is cancelled."""
    threads, pool = torch.get_num_threads(), ThreadPoolExecutor(count, "ipmf", _use_cores, (cores,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # New threads inherit the count that was set last.


def _use_cores(count: int) -> None:
    torch.get_num_threads()  # A thread's first call initialises its count, which would undo ours.
    torch.set_num_threads(count)


def mapped(function: Callable[[_Item], _Result], items: Iterable[_Item], count: int) -> Iterator[_Result]:
    """Map `function` over `items` in `count` threads, in order, fetching the next item while they work."""
    with workers(count) as pool:
        pending: deque[Future[_Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def within(seconds: float, call: Callable[[], _Result]) -> _Result:
    """Return `call()`, or raise TimeoutError. A call that hangs is abandoned, and does not delay the exit."""
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(seconds)


def ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """Yield `items`, prefetching the next in a thread. No item may be None, which marks the end."""
    with workers() as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
