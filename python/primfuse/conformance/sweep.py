"""Spreads tasks over worker processes, and replaces a worker that dies or hangs."""

import dataclasses
import itertools
import multiprocessing
import signal
import time
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import wait

import torch

from primfuse.conformance.case import Case
from primfuse.conformance.compiling import Batch
from primfuse.conformance.results import Result, Status, Verdict
from primfuse.conformance.trial import split
from primfuse.conformance.worker import Chosen, Finished, Running, Task, serve


class _Lane:
    """One worker after another, and the check that they are on."""

    def __init__(self, backend: str, timeout: float) -> None:
        self._backend, self._timeout = backend, timeout
        self.waiting: deque[Task] = deque()
        self._start_worker()

    def _start_worker(self) -> None:
        context = multiprocessing.get_context("fork")
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(self._backend, theirs))
        self._process.start()
        theirs.close()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()

    def start_check(self) -> None:
        task = self.waiting.popleft()
        self._result = Result(task.key, task.limit)
        self._retries: deque[Task] = deque()
        self._crashed_groups: list[Verdict] = []
        self._send(task)

    def _send(self, task: Task) -> None:
        self._task, self._running = task, Running([], "")
        self._unjudged: set[int] = set()
        self.deadline = time.monotonic() + self._timeout
        self.connection.send(task)

    def receive(self) -> Result | None:
        """Takes the worker's next message, or its silence. Gives the result once the check is complete."""
        if not self.connection.poll():
            return self._recover(f"no answer in {self._timeout:g} s")
        try:
            message = self.connection.recv()
        except (EOFError, ConnectionResetError):
            self._process.join()
            code = self._process.exitcode or 0
            return self._recover(
                f"died of {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
        self.deadline = time.monotonic() + self._timeout
        match message:
            case Chosen(cases):
                self._unjudged = set(cases)
            case Running():
                self._running = message
            case Verdict(cases):
                self._unjudged.difference_update(cases)
                self._result.add(message)
            case Finished(seconds):
                self._result.seconds += seconds
                return self._go_on()
        return None

    def _recover(self, cause: str) -> Result | None:
        self.stop()
        self._start_worker()
        suspects = [number for number in self._running.cases if number in self._unjudged]
        rest = sorted(self._unjudged.difference(suspects)) if suspects else []
        parts: list[Sequence[int]] = [rest] if rest else []
        if not suspects or self._running.shown:
            self._result.add(Verdict(suspects, Status.CRASHED, f"{cause}\n{self._running.shown}"))
        else:
            self._crashed_groups.append(
                Verdict(suspects, Status.CRASHED, f"{cause}, but not in smaller graphs")
            )
            parts += split(suspects)
        self._retries += [dataclasses.replace(self._task, only=part, after_a_crash=True) for part in parts]
        return self._go_on()

    def _go_on(self) -> Result | None:
        if self._retries:
            self._send(self._retries.popleft())
            return None
        for group in reversed(self._crashed_groups):
            crashed = {n for own in self._result.findings if own.status is Status.CRASHED for n in own.cases}
            if crashed.isdisjoint(group.cases):
                self._result.add(group)
        return self._result


def _load_the_tracer() -> None:
    """PyTorch imports much at its first compilation. The workers inherit that. Autograd must not run here."""
    cases = [Case(torch.sin, (torch.ones(2),))]
    with warnings.catch_warnings(action="ignore"):
        Batch(cases, "aot_eager", dynamic=True).run(cases)


def sweep(tasks: Sequence[Task], backend: str, jobs: int, timeout: float) -> Iterator[Result]:
    # The checks of an entry and dtype go to one worker, which then makes their samples once.
    groups = deque(deque(group) for _, group in itertools.groupby(tasks, lambda task: task.key[:2]))
    if groups:
        _load_the_tracer()
    lanes: list[_Lane] = []
    try:
        while groups and len(lanes) < jobs:
            lanes.append(_Lane(backend, timeout))
            lanes[-1].waiting = groups.popleft()
            lanes[-1].start_check()
        while lanes:
            patience = min(lane.deadline for lane in lanes) - time.monotonic()
            ready = wait([lane.connection for lane in lanes], max(0.0, patience))
            for lane in [own for own in lanes if own.connection in ready or own.deadline < time.monotonic()]:
                if (result := lane.receive()) is None:
                    continue
                if not lane.waiting and groups:
                    lane.waiting = groups.popleft()
                if lane.waiting:
                    lane.start_check()
                else:
                    lane.stop()
                    lanes.remove(lane)
                yield result
    finally:
        for lane in lanes:
            lane.stop()
