"""Runs cases through a backend, and finds whose fault a failure is."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import torch
from torch._dynamo.exc import BackendCompilerFailed

from primfuse import UnsupportedOperator
from primfuse.conformance import exporting
from primfuse.conformance.case import Case, Outcome
from primfuse.conformance.checks import Expectation
from primfuse.conformance.compiling import Batch
from primfuse.conformance.distribution import DRAWS, distribution_fault, draw_of
from primfuse.conformance.judge import Judgement, judge
from primfuse.conformance.mlir_tools import Stopped
from primfuse.conformance.results import Status, Verdict

_CASES_IN_A_GRAPH = 32

_T = TypeVar("_T")
_AnyBatch = Batch | exporting.ExportedBatch


@dataclasses.dataclass
class _Run:
    outcome: Outcome
    judgement: Judgement
    kernels: set[str]


class _Raised(Exception):
    def __init__(self, error: Exception, batch: _AnyBatch) -> None:
        self.error = error.inner_exception if isinstance(error, BackendCompilerFailed) else error
        self.reached_backend = batch.reached_backend
        self.while_compiling = batch.runs == 0

    def __str__(self) -> str:
        lines = str(self.error).strip().splitlines()
        return f"{type(self.error).__name__}: " + "\n  ".join(line[:400] for line in lines[:4])


def _judge_random(batch: _AnyBatch, cases: Sequence[Case], eager: Sequence[Outcome]) -> list[Judgement]:
    """By metadata, by repeating a seed, and by distribution."""
    torch.default_generator.manual_seed(1)
    first = batch.run(cases)
    torch.default_generator.manual_seed(1)
    again = batch.run(cases)
    draws = [list(map(draw_of, batch.run(cases))) for _ in range(DRAWS)]
    judgements = []
    for number, case in enumerate(cases):
        fault = judge(dataclasses.replace(case, values="any"), first[number], eager[number]).fault
        if not fault and judge(dataclasses.replace(case, values="exact"), again[number], first[number]).fault:
            fault = "the same seed gave two results"
        if not fault:
            torch.default_generator.manual_seed(2)
            eager_draws = [draw_of(Outcome.of_eager(case)) for _ in range(DRAWS)]
            fault = distribution_fault([own[number] for own in draws], eager_draws)
        judgements.append(Judgement(fault))
    return judgements


def split(group: Sequence[_T]) -> list[Sequence[_T]]:
    """Into four, since a failure is seldom alone, and halves would then fail again."""
    size = -(-len(group) // 4)
    return [group[start : start + size] for start in range(0, len(group), size)]


@dataclasses.dataclass
class Trial:
    backend: str
    dynamic: bool
    announce: Callable[[Sequence[Expectation]], None]
    """Is told which cases are about to run, in case the process does not survive them."""

    def verdicts(self, expectations: Iterable[Expectation]) -> Iterator[Verdict]:
        remaining = iter(expectations)
        while chunk := list(itertools.islice(remaining, _CASES_IN_A_GRAPH)):
            yield from (self._refusal(own) for own in chunk if isinstance(own.eager, Exception))
            yield from self._bisect([own for own in chunk if isinstance(own.eager, Outcome)])

    def _attempt(self, group: Sequence[Expectation], backend: str) -> dict[int, _Run]:
        """Cases with one outline take turns in one place of the graph."""
        self.announce(group)
        places = defaultdict(list)
        for expected in group:
            places[expected.number if expected.is_random else expected.case.outline()].append(expected)
        kind = exporting.ExportedBatch if self.backend in exporting.BACKENDS else Batch
        batch = kind([place[0].case for place in places.values()], backend, self.dynamic)
        runs = {}
        for turn in range(max(map(len, places.values()))):
            current = [place[min(turn, len(place) - 1)] for place in places.values()]
            cases = [expected.case for expected in current]
            eager = [expected.eager for expected in current if isinstance(expected.eager, Outcome)]
            try:
                outcomes = batch.run(cases)
                kernels = batch.kernels(cases) if eager and backend == self.backend else set()
                drawn = _judge_random(batch, cases, eager) if eager and current[0].is_random else []
            except Exception as error:
                raise _Raised(error, batch) from None
            for place, expected in enumerate(current if eager else []):
                if expected.number not in runs:
                    judgement = drawn[place] if drawn else judge(cases[place], outcomes[place], eager[place])
                    runs[expected.number] = _Run(outcomes[place], judgement, kernels)
        return runs

    def _tracing_alone(self, group: Sequence[Expectation]) -> dict[int, _Run] | _Raised:
        """Traces as the backend does and then runs ATen's kernels, so that any fault is PyTorch's."""
        try:
            return self._attempt(
                group, exporting.PYTORCH if self.backend in exporting.BACKENDS else "aot_eager"
            )
        except _Raised as raised:
            return raised

    def _bisect(self, group: Sequence[Expectation]) -> Iterator[Verdict]:
        if not group:
            return
        try:
            runs = self._attempt(group, self.backend)
        except _Raised as error:
            raised = error
        else:
            yield from self._blame(group, runs)
            return
        if isinstance(raised.error, UnsupportedOperator):
            yield from (Verdict([own.number], Status.UNSUPPORTED, str(raised)) for own in group)
            return
        explained = False
        for part in split(group) if len(group) > 1 else []:
            for verdict in self._bisect(part):
                explained |= verdict.status in (Status.RAISED, Status.UNTRACEABLE)
                yield verdict
        if explained:
            return
        traced = self._tracing_alone(group) if raised.reached_backend else raised
        numbers = [expected.number for expected in group]
        if not isinstance(traced, _Raised):
            shown = group[0].case if len(group) == 1 else "only with these cases in one graph"
            yield Verdict(numbers, Status.RAISED, f"{raised}\n{shown}")
        elif len(group) == 1:
            yield Verdict(numbers, Status.UNTRACEABLE, str(traced))

    def _blame(self, group: Sequence[Expectation], runs: dict[int, _Run]) -> Iterator[Verdict]:
        wrong = [expected for expected in group if runs[expected.number].judgement.fault]
        traced = self._tracing_alone(wrong) if wrong else {}
        for expected in group:
            run = runs[expected.number]
            judgement = run.judgement
            status, detail = Status.FALLBACK if run.kernels else Status.NATIVE, ""
            if judgement.fault:
                own = None if isinstance(traced, _Raised) else traced[expected.number]
                status = Status.MISTRACED if own and _same_fault(expected, run, own) else Status.WRONG
                detail = f"{judgement.fault}\n{expected.case}"
            kernels = sorted(run.kernels)
            yield Verdict(
                [expected.number], status, detail, kernels, judgement.by_float64, judgement.off_reference
            )

    def _refusal(self, expected: Expectation) -> Verdict:
        """Tracing reports a bad call with classes of its own. Code has to raise eager's, if it can."""
        try:
            self._attempt([expected], self.backend)
        except _Raised as raised:
            if raised.while_compiling or isinstance(raised.error, (type(expected.eager), Stopped)):
                return Verdict([expected.number], Status.REFUSED)
            traced = self._tracing_alone([expected])
            shared = isinstance(traced, _Raised) and isinstance(raised.error, type(traced.error))
            fault = f"raised {raised}"
        else:
            shared = not isinstance(self._tracing_alone([expected]), _Raised)
            fault = "raised nothing"
        detail = f"{fault}\n  eager: {expected.eager!r}\n{expected.case}"
        return Verdict([expected.number], Status.MISTRACED if shared else Status.WRONG, detail)


def _same_fault(expected: Expectation, ours: _Run, traced: _Run) -> bool:
    case = dataclasses.replace(expected.case, reference=None, ties=None)
    case = dataclasses.replace(case, values="any") if expected.is_random else case
    return bool(traced.judgement.fault) and not judge(case, ours.outcome, traced.outcome).fault
