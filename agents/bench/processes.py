"""Runs on this machine: in this process, or in several."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection

from agents.bench.records import Failure, Outcome
from agents.bench.run import Run
from agents.bench.running import execute

Outcomes = Generator[tuple[Run, Outcome], None, None]


def run_here(runs: Sequence[Run]) -> Outcomes:
    """One run after another, in this process."""
    for run in runs:
        yield run, execute(run)


def run_in_processes(runs: Sequence[Run], jobs: int) -> Outcomes:
    """Each run as it finishes. Every process is a pool of its own, so a crash costs one run."""
    context = multiprocessing.get_context("spawn")
    lifeline, held_end = context.Pipe(duplex=False)
    waiting = list(reversed(runs))
    idle: list[ProcessPoolExecutor] = []
    busy: dict[Future[Outcome], tuple[Run, ProcessPoolExecutor]] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                pool = idle.pop() if idle else ProcessPoolExecutor(1, context, _follow, (lifeline,))
                # A pool is broken here if its process was killed while it was idle.
                with _ctrl_c_held_back(), suppress(BrokenProcessPool):
                    future = pool.submit(execute, replace(waiting[-1], protocol=None))
                    busy[future] = waiting.pop(), pool
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                run, pool = busy.pop(future)
                try:
                    outcome = future.result()
                    idle.append(pool)
                except BrokenProcessPool:
                    outcome = Failure("its process died: it crashed, or memory ran out")
                    pool.shutdown()
                yield run, outcome
    finally:
        for pool in idle:
            pool.shutdown()
        held_end.close()
        for _, pool in busy.values():
            pool.shutdown()
        lifeline.close()


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """A process that starts within inherits the block, so Ctrl-C can't interrupt its imports."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _follow(lifeline: Connection) -> None:
    """Have this worker end when the command does, be it by Ctrl-C or by `kill -9`."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
