"""The inputs that need more than a look at their memory."""

import sys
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
        if array.dtype.kind in "OSUc":
            raise TypeError(f"the input `{name}` must hold real numbers that fit {dtype}")
        if wanted.kind != "f" and array.dtype.kind == "f" and array.size:
            raise TypeError(f"the input `{name}` holds floats, but the program takes {dtype}")
        given, array = array, array.astype(wanted, order="C")
        if wanted.kind != "f" and (given != array).any():
            raise OverflowError(f"the input `{name}` holds numbers that do not fit {dtype}")
    elif (
        array.dtype.isnative
        and array.flags.aligned
        and (array.flags.c_contiguous or dtype != "bfloat16")
        and all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    ):
        return array
    else:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    array.flags.writeable = False
    return array


def announce_write(name: str, value: Any) -> None:
    """Autograd has to know that a tensor changes, or it would give gradients from the new elements."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return
    if value.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(f"the program writes to the input `{name}`, which requires grad. Detach it")
    torch.autograd.graph.increment_version(value)
