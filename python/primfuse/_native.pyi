import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, final

__all__ = [
    "Mismatch",
    "Overlaps",
    "Plan",
    "Program",
    "Segment",
    "UnsupportedOperator",
    "is_supported",
    "main",
    "operators",
    "statistics",
]

class Mismatch(RuntimeError): ...
class UnsupportedOperator(RuntimeError): ...

@final
class Overlaps:
    def __new__(cls, is_written: Sequence[bool]) -> Overlaps: ...
    def __call__(self, inputs: tuple[Any, ...]) -> list[tuple[int, int]]:
        """Each pair of which one is written to."""

@final
class Plan:
    """What a watched segment ran for one set of shapes."""

    @property
    def seconds(self) -> list[list[float]]:
        """For each run, each kernel's."""

    def kernels(self) -> list[dict[str, Any]]: ...
    def instruction_set(self) -> str: ...
    def peak_bytes(self) -> int: ...
    def primitives(self) -> dict[str, int]: ...
    def text(self, ir: str) -> str: ...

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
        is_watched: bool,
    ) -> Segment: ...
    def __call__(self, arguments: list[Any]) -> Any: ...
    def plans(self) -> list[Plan]: ...
    def call_with_seed(self, arguments: list[Any], seed: int | None) -> tuple[Any, bool, int | None]:
        """Also gives whether it ran natively, and the seed that it used. It draws one if it needs to."""

def is_supported(operator: str) -> bool: ...
def main(arguments: Sequence[str]) -> int:
    """Runs the command line, and gives its exit status."""

def operators() -> dict[str, list[tuple[str, list[Any]]]]:
    """Each declared operator's parameters: a name, and a list of the default if there is one."""

def statistics() -> tuple[int, int, int, float]: ...
