"""The failures that are known and accepted."""

import dataclasses
import tomllib
from pathlib import Path

from primfuse.conformance.results import Key, Result, Status

FILE = Path(__file__).with_name("expected_failures.toml")


@dataclasses.dataclass(frozen=True)
class ExpectedFailure:
    status: Status
    reason: str


def expected_failures(path: Path, backend: str) -> dict[Key, ExpectedFailure]:
    return {
        Key(entry, dtype, check): ExpectedFailure(Status(row["status"]), row["reason"])
        for row in tomllib.loads(path.read_text()).get("failure", [])
        if row["backend"] == backend
        for entry in row["entries"]
        for dtype in row["dtypes"]
        for check in row["checks"]
    }


def is_surprise(result: Result, expected: ExpectedFailure | None) -> bool:
    """A failure that is not listed, or a listed one that did not happen."""
    failures = {verdict.status for verdict in result.findings if verdict.status.is_failure}
    return failures != ({expected.status} if expected else set())
