"""A forked process that runs tasks, and says what it is at so that a crash can be pinned to a case."""

import dataclasses
import gc
import signal
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection

import torch

from primfuse.conformance import exporting
from primfuse.conformance.checks import CHECKS, Expectation, expectations
from primfuse.conformance.compiling import tune_for_tracing
from primfuse.conformance.dtypes import BY_NAME
from primfuse.conformance.entries import ENTRIES
from primfuse.conformance.results import Key, Status, Verdict
from primfuse.conformance.trial import Trial


@dataclasses.dataclass
class Task:
    key: Key
    limit: int | None
    only: Sequence[int] | None = None
    """The numbers of the cases to run, in place of a choice."""
    after_a_crash: bool = False


@dataclasses.dataclass
class Chosen:
    cases: list[int]


@dataclasses.dataclass
class Running:
    cases: list[int]
    shown: str


@dataclasses.dataclass
class Finished:
    seconds: float


def _run(task: Task, backend: str, connection: Connection) -> None:
    def announce(group: Sequence[Expectation]) -> None:
        shown = str(group[0].case) if task.after_a_crash and len(group) == 1 else ""
        connection.send(Running([expected.number for expected in group], shown))

    # Autograd refuses all work if it ran before the fork. That must not pass for eager's refusal of a case.
    torch.ones((), requires_grad=True).neg().backward()
    entry, dtype, check = task.key
    adapt = exporting.as_exported if backend in exporting.BACKENDS else None
    chosen = list(expectations(ENTRIES[entry], BY_NAME[dtype], check, task.limit, task.only, adapt))
    connection.send(Chosen([expected.number for expected in chosen]))
    for verdict in Trial(backend, CHECKS[check].dynamic, announce).verdicts(chosen):
        connection.send(verdict)


def serve(backend: str, connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tune_for_tracing()
    # Tracing makes many objects that live briefly, among millions that imports left.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    while True:
        task, start = connection.recv(), time.process_time()
        try:
            _run(task, backend, connection)
        except Exception:
            connection.send(Verdict([], Status.CRASHED, f"the checker failed:\n{traceback.format_exc()}"))
        connection.send(Finished(time.process_time() - start))
