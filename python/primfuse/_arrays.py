"""The inputs that a program cannot read where they lie."""

from typing import Any

import numpy
from numpy.typing import NDArray


def readable(name: str, value: Any, dtype: str) -> NDArray[Any]:
    """The value as a plain array. Lists and Python numbers take the dtype, or float32 for bfloat16.

    A copy is read-only, so that a program's write to it is refused rather than lost.
    """
    is_python = isinstance(value, list | tuple | bool | int | float) and not isinstance(value, numpy.generic)
    if not is_python and not isinstance(value, numpy.ndarray | numpy.generic):
        raise TypeError(f"the input `{name}` must be an array or a plain tensor, not {type(value).__name__}")
    array = numpy.asarray(value)
    if is_python or array.dtype.name == "bfloat16":
        wanted = numpy.dtype("float32" if dtype == "bfloat16" else dtype)
        if wanted.kind != "f" and array.dtype.kind == "f" and array.size:
            raise TypeError(f"the input `{name}` holds floats, but the program takes {dtype}")
        array = numpy.array(value, wanted)
    elif (
        array.dtype.isnative
        and array.flags.aligned
        and array.flags.c_contiguous
        and min([0, *array.strides]) == 0
    ):
        return array
    else:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    array.flags.writeable = False
    return array
