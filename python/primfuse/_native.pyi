from collections.abc import Callable, Mapping, Sequence
from typing import Any, final

__all__ = ["Segment", "UnsupportedOperator", "is_supported", "main", "operators", "statistics"]

# A buffer's name, its number among the inputs and its number of elements.
_Access = tuple[str, int | None, int]

class UnsupportedOperator(RuntimeError): ...

@final
class Segment:
    """A graph of native operators, which is compiled for the arguments that it meets."""

    def __new__(
        cls,
        *,
        values: Mapping[Any, int],
        calls: Sequence[tuple[str, list[Any], list[tuple[str, Any]], str | None]],
        outputs: Sequence[Any],
        constants: Sequence[Any],
        dynamic: Sequence[tuple[bool, list[int], list[int]]],
        private_outputs: Sequence[bool],
        anchored: Sequence[int],
        hand_back: Callable[[int | None, str], Callable[[list[Any]], Any]],
    ) -> Segment: ...
    def __call__(self, arguments: list[Any]) -> Any: ...
    def describe(self) -> tuple[str, list[tuple[list[_Access], list[_Access]]]] | None: ...

def is_supported(operator: str) -> bool: ...
def main(arguments: Sequence[str]) -> int:
    """Runs the command line, and gives its exit status."""

def operators() -> dict[str, list[tuple[str, list[Any]]]]:
    """Each declared operator's parameters: a name, and a list of the default if there is one."""

def statistics() -> tuple[int, int, int, float]: ...
