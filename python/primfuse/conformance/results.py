"""What was found, for a case and for a check of an entry, and its form in JSON."""

import dataclasses
import enum
import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Status(enum.StrEnum):
    """From best to worst. A check has the worst status of its cases."""

    EMPTY = "empty"
    REFUSED = "refused"
    NATIVE = "native"
    FALLBACK = "fallback"
    UNSUPPORTED = "unsupported"
    MISTRACED = "mistraced"
    UNTRACEABLE = "untraceable"
    RAISED = "raised"
    WRONG = "wrong"
    CRASHED = "crashed"

    @property
    def is_failure(self) -> bool:
        return self in (Status.RAISED, Status.WRONG, Status.CRASHED)


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=list(Status).index, default=Status.EMPTY)


class Key(NamedTuple):
    entry: str
    dtype: str
    check: str


@dataclasses.dataclass
class Verdict:
    cases: list[int]
    """The case's number. There are several if they fail only in one graph."""
    status: Status
    detail: str = ""
    operators: list[str] = dataclasses.field(default_factory=list)
    """The ATen kernels that ran in the case's graph."""
    by_float64: bool = False
    off_reference: bool = False


@dataclasses.dataclass
class Result:
    key: Key
    limit: int | None
    status: Status = Status.EMPTY
    cases: int = 0
    by_float64: int = 0
    off_reference: int = 0
    operators: list[str] = dataclasses.field(default_factory=list)
    findings: list[Verdict] = dataclasses.field(default_factory=list)
    """The cases that did not match eager, whoever is at fault."""
    seconds: float = 0.0
    """Of processor time."""

    def add(self, verdict: Verdict) -> None:
        self.status = worst([self.status, verdict.status])
        self.cases += len(verdict.cases) == 1
        self.by_float64 += verdict.by_float64
        self.off_reference += verdict.off_reference
        self.operators = sorted({*self.operators, *verdict.operators})
        if verdict.detail:
            self.findings.append(verdict)


@dataclasses.dataclass
class Results:
    backend: str
    torch_version: str
    by_key: dict[Key, Result] = dataclasses.field(default_factory=dict)

    def save(self, path: Path) -> None:
        rows = []
        for key, result in sorted(self.by_key.items()):
            rows.append(key._asdict() | dataclasses.asdict(result))
            del rows[-1]["key"]
        path.write_text(json.dumps({"backend": self.backend, "torch": self.torch_version, "results": rows}))

    def load(self, path: Path) -> None:
        """Adds the file's results, which replace any with the same key."""
        saved = json.loads(path.read_text())
        if (saved["backend"], saved["torch"]) != (self.backend, self.torch_version):
            raise ValueError(f"it is of {saved['backend']} under PyTorch {saved['torch']}")
        for row in saved["results"]:
            key = Key(*(row.pop(field) for field in Key._fields))
            row["findings"] = [Verdict(**own | {"status": Status(own["status"])}) for own in row["findings"]]
            self.by_key[key] = Result(key, **row | {"status": Status(row["status"])})
