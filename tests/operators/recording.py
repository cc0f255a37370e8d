"""The ATen calls that eager makes for an `op_db` entry, forward and backward."""

import contextlib
import dataclasses
import random
from collections import defaultdict

import torch
from judging import DTYPES, Case, gradients, tensors
from primfuse import _native
from primfuse.conformance.entries import dtypes_of, error_inputs, samples
from primfuse.conformance.ties import Ties
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# An entry's first dtype takes every sample, so that no operator is missed. Each other takes a different few.
SAMPLES_IN_OTHER_DTYPES = 4
CALLS_OF_AN_OPERATOR = 12
CALLS_IN_OTHER_DTYPES = 3

_operators_by_entry = {}


def _is_plain(value):
    if isinstance(value, torch.Tensor):
        # Autograd's zero tensors have no memory to compare.
        is_dense = value.layout is torch.strided and value.is_cpu and not value._is_zerotensor()
        return is_dense and value.dtype in DTYPES and not value.is_neg()
    if isinstance(value, torch.dtype | torch.layout):
        return value in (*DTYPES, torch.strided)
    return not isinstance(value, complex | torch.Generator)


def _can_be_compared(operator, args):
    name = operator.overloadpacket.__name__
    if name.endswith("polygamma"):
        # At trigamma's negative poles eager gives rounding noise and primfuse +inf, as test_corners shows.
        return args[0] != 1 or not ((args[1] < 0) & (args[1].double().frac() == 0)).any()
    if "flash_attention" in name:
        # Eager takes the last stride to be 1, and reads other memory if it is not.
        return all(tensor.stride(-1) == 1 for tensor in tensors(args[:3]))
    if name.startswith("grid_sampler") and args[0].dtype.itemsize == 2:
        # Eager rounds the positions to 16 bits. test_grids holds these to float32.
        return False
    if name.endswith("matrix_power"):
        return args[1] >= 0
    if name in ("linalg_norm", "linalg_matrix_norm") and len(args) > 1:
        # These orders of a matrix need its singular values.
        return args[1] != "nuc" and not (args[1] in (2, -2) and args[0].dim() > 1)
    if "as_strided" in name:
        # An offset into a larger storage goes back to PyTorch, as test_inputs shows.
        return args[0].storage_offset() == 0
    return True


def _layouts(arguments):
    return [(tensor.shape, tensor.stride()) for tensor in tensors(arguments)]


class Recorder(TorchDispatchMode):
    """Keeps the first of the native calls that differ in nothing but their elements."""

    def __init__(self):
        super().__init__()
        self.cases = {}
        self.refused = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not _native.is_supported(str(operator)) or not all(map(_is_plain, tree_leaves((args, kwargs)))):
            return operator(*args, **kwargs)
        case = Case(operator, *tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs)))
        if (outline := case.outline()) in self.cases:
            return operator(*args, **kwargs)
        case.args, case.kwargs = case.arguments()
        name = operator.overloadpacket.__name__
        state = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in operator.tags else None
        try:
            result = operator(*args, **kwargs)
        except Exception:
            self.refused.append(case)
            raise
        if "empty" in name or (state is not None and not state.equal(torch.get_rng_state())):
            case.values = "any"
        case.ties = Ties.of_call(name, args, kwargs)
        # A graph cannot reshape its own input, and here each argument is one.
        keeps_layouts = _layouts((args, kwargs)) == _layouts((case.args, case.kwargs))
        if keeps_layouts and all(map(_is_plain, tensors(result))) and _can_be_compared(operator, case.args):
            self.cases[outline] = case
        return result

    def record(self, function, case):
        # Eager refuses some variants and some gradients.
        with contextlib.suppress(Exception):
            args, kwargs = arguments = case.arguments()
            with self:
                outputs = function(*args, **kwargs)
            gradients(outputs, arguments, within=self)


def _reversed_strides(tensor):
    dims = list(reversed(range(tensor.dim())))
    return tensor.permute(dims).contiguous().permute(dims) if tensor.layout is torch.strided else tensor


def _without_gradients(case):
    args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.detach, (case.args, case.kwargs))
    return dataclasses.replace(case, args=args, kwargs=kwargs)


def _is_small(case):
    return all(tensor.numel() < 10_000 for tensor in tensors(case.args))


def _some(items, count, seed):
    return random.Random(str(seed)).sample(items, min(len(items), count))


def recorded_calls(entry, dtype):
    """Some calls of each operator. A few samples also run with column-major arguments, and in place."""
    recorder, is_first = Recorder(), dtype == dtypes_of(entry)[0]
    cases = [case for case in samples(entry, dtype, gradients=True) if is_first or _is_small(case)]
    few = _some(cases, SAMPLES_IN_OTHER_DTYPES, dtype)
    for case in cases if is_first else few:
        recorder.record(case.function, case)
    for case in few if is_first else []:
        recorder.record(case.function, case.with_tensors(_reversed_strides))
    # Without autograd, the calls are those that an exported program has, composite operators included.
    with torch.inference_mode():
        for case in cases if is_first else few:
            recorder.record(case.function, _without_gradients(case))
    if entry.inplace_variant and (is_first or dtype == torch.int32):
        with torch.no_grad():
            for case in cases if is_first else few:
                recorder.record(entry.inplace_variant, case)
    by_operator = defaultdict(list)
    for case in recorder.cases.values():
        by_operator[case.function].append(case)
    if is_first:
        _operators_by_entry[entry.full_name] = set(by_operator)
    count = CALLS_OF_AN_OPERATOR if is_first else CALLS_IN_OTHER_DTYPES
    return [case for calls in by_operator.values() for case in _some(calls, count, dtype)]


def recorded_operators(entry):
    if entry.full_name not in _operators_by_entry and dtypes_of(entry):
        recorded_calls(entry, dtypes_of(entry)[0])
    return _operators_by_entry.get(entry.full_name, set())


def refused_calls(entry):
    """The native calls that refuse the entry's error inputs. Overlap is not for a decomposition to find."""
    recorder = Recorder()
    for case in error_inputs(entry):
        if all(0 not in out.stride() for out in tensors(case.kwargs.get("out"))):
            recorder.record(case.function, dataclasses.replace(case, overlapping=False))
    # Only PyTorch knows where an input's storage ends.
    return [case for case in recorder.refused if "as_strided" not in str(case.function)]
