import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, final

__all__ = ["Program", "Segment", "UnsupportedOperator", "is_supported", "main", "operators", "statistics"]

# A buffer's name, its number among the inputs and its number of elements.
_Access = tuple[str, int | None, int]

class UnsupportedOperator(RuntimeError): ...

@final
class Program:
    """A model from `torch.export.save`. Call it as the model was called when it was exported."""

    def __new__(cls, path: str | os.PathLike[str], *, threads: int | None = None) -> Program: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Gives tensors if any input is one, and otherwise arrays."""

    @property
    def inputs(self) -> dict[str, str]:
        """Each input's name, and what it has to be."""

    @property
    def outputs(self) -> dict[str, str]: ...
    def reset(self) -> None:
        """Gives the buffers that calls have changed the contents that they have in the file."""

    def seed(self, seed: int) -> None:
        """Makes the random numbers of the calls that follow repeatable."""

    def to_mlir(self, *, weights_as_arguments: bool = False) -> str:
        """The program as one function, `@main`, in MLIR's linalg on tensors."""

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
