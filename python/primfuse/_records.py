"""Stand-ins for the classes of an exported program's outputs, which are never imported."""

import collections
import functools
from typing import Any


class Record(dict[Any, Any]):
    """The fields of a dataclass or a Hugging Face output: as items, as attributes and by position."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no field {name!r}. The fields are: {', '.join(map(str, self))}")
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        is_position = isinstance(key, slice) or (isinstance(key, int) and key not in self)
        return self.to_tuple()[key] if is_position else super().__getitem__(key)

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())


@functools.lru_cache
def _tuple_class(name: str, fields: tuple[str, ...]) -> Any:
    # The names come from a file, so only those that are identifiers are kept.
    tuple_class = collections.namedtuple("Outputs", fields, rename=True)  # type: ignore[misc]
    tuple_class.__name__ = name
    return tuple_class


def named_tuple(name: str, fields: dict[str, Any]) -> Any:
    return _tuple_class(name, tuple(fields))(*fields.values())
