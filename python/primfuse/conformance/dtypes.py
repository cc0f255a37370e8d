"""The dtypes that are checked, and how far their elements may be off."""

import torch

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
DTYPES = [*FLOATS, *INTEGERS, torch.bool]

# Relative and absolute, as in torch.testing.assert_close.
TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
}


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


BY_NAME = {name_of(dtype): dtype for dtype in DTYPES}
