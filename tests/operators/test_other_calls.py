"""Calls that PyTorch's samples do not make: rare overloads, layouts, and arguments that eager refuses."""

import itertools

import pytest
import torch
from declared import OVERLOADS  # noqa: F401 (defines prims.fma)
from judging import DTYPES, case
from operands import layouts, ramp
from running import check_direct

aten, prims = torch.ops.aten, torch.ops.prims

x, row, whole = ramp(3, 4), ramp(4), ramp(3, 4, dtype=torch.int32)
classes = torch.tensor([0, 3, 1])
half = torch.full((3, 4), 0.5)

CALLS = {
    "pointwise_strides": [
        case(aten.add.Tensor, a, b.to(dtype))
        for shape in [(2, 3, 4), (2, 1, 4)]
        for a in layouts(*shape)
        for b in [*layouts(2, 3, 4), ramp(3, 1), ramp(4, 3).t(), ramp()]
        for dtype in [torch.float32, torch.int32]
    ],
    "copy_strides": [
        call
        for tensor in [*layouts(2, 3, 4, 5), *layouts(2, 3, 1, 1)]
        for call in [
            case(aten.clone.default, tensor),
            case(aten.cat.default, [tensor, tensor], 1),
            case(aten.stack.default, [tensor, tensor], 1),
            case(aten.constant_pad_nd.default, tensor, [1, 0]),
            case(aten.constant_pad_nd.default, tensor, [0, 0, 0, 0, -1, 0]),
            case(aten.reshape.default, tensor, [6, -1]),
            case(aten.reshape.default, tensor, [2, 1, -1]),
            case(aten.copy.default, tensor, ramp(3, 1, 1)),
            case(aten.slice_scatter.default, tensor, tensor[:, ::2] + 1, 1, None, None, 2),
            case(aten._to_copy.default, tensor, dtype=torch.int16, memory_format=torch.channels_last),
            case(aten.lift_fresh_copy.default, tensor),
            case(prims.convert_element_type.default, tensor, torch.float64),
        ]
    ],
    "conversions": [
        case(aten._to_copy.default, (ramp(40).abs() * 1.3).to(source), dtype=target, values="exact")
        for source, target in itertools.product(DTYPES, repeat=2)
    ],
    "fill_range": [
        call
        for dtype, value in itertools.product(
            DTYPES, [True, -1, 200, -300, 2**40, -1.5, 1e5, 1e39, torch.inf]
        )
        for call in [
            case(aten.full.default, [2], value, dtype=dtype, values="exact"),
            case(aten.scalar_tensor.default, value, dtype=dtype, values="exact"),
            case(aten.fill.Scalar, ramp(2, dtype=dtype), value, values="exact"),
            case(aten.clamp.default, ramp(2, dtype=dtype), None, value),
        ]
    ],
    "nothing_divided_by_zero": [
        case(operator, whole[:0], zero, **mode)
        for zero in [0, torch.zeros(4, dtype=torch.int32)]
        for operator, mode in [
            (aten.remainder.Tensor if torch.is_tensor(zero) else aten.remainder.Scalar, {}),
            (aten.fmod.Tensor if torch.is_tensor(zero) else aten.fmod.Scalar, {}),
            (aten.div.Tensor_mode, {"rounding_mode": "floor"}),
            (aten.div.Tensor_mode, {"rounding_mode": "trunc"}),
        ]
    ],
    "views": [
        case(aten.alias.default, x),
        case(aten.detach.default, x),
        case(aten.lift_fresh.default, x),
        case(aten._unsafe_view.default, x, [2, 6]),
        case(aten.unsafe_split_with_sizes.default, x, [1, 3], 1),
        case(aten.as_strided.default, x, [2, 2], [1, 3], 2),
        case(aten.as_strided.default, x.t(), [5, 2], [2, 0]),
        case(aten.as_strided_scatter.default, x.t(), -ramp(2, 2), [2, 2], [2, 5], 1),
        case(aten.empty_strided.default, [2, 3], [0, 2], values="any"),
        case(aten.slice.Tensor, x, 1, 3, 1),
        case(aten.slice.Tensor, x, 1, -9, 2**63 - 1, 3),
    ],
    "writes": [
        case(aten.copy_.default, x.t(), whole[:, 0]),
        case(aten.copy_.default, x[:, 1::2], row[:2]),
        case(aten.copy_.default, row.expand(3, 4), x),
        case(aten.copy_.default, row, x),
        case(aten.add_.Tensor, row, x),
        case(aten.fill_.Tensor, x, torch.tensor(2)),
        case(aten.fill.Tensor, whole, torch.tensor(2.5)),
        case(aten.zero.default, x.t()),
        case(aten.masked_fill_.Tensor, x, x > 0, torch.tensor(2)),
        case(aten.masked_fill_.Scalar, x, row > 0, 2),
    ],
    "strided_writes": [
        case(aten.as_strided_scatter.default, base, -ramp(*size), size, stride, offset, values="exact")
        for base in [ramp(4, 5, 6), ramp(6, 4, 5).permute(1, 2, 0)]
        for size, stride in [
            ([2, 3], [30, 2]),
            ([3, 2], [1, 12]),
            ([2, 1, 2], [60, 7, 6]),
            ([7], [1]),
            ([3, 3], [7, 2]),
            ([], []),
        ]
        for offset in [0, 4, 31]
    ],
    "extremes": [
        case(function, tensor, *dim)
        for tensor in [
            *layouts(2, 3, 4),
            ramp(3, 40).where(ramp(3, 40) < 9, torch.nan),
            x - torch.inf,
            ramp(0, 2),
        ]
        for function, dim in [
            (aten.argmax.default, []),
            (aten.argmin.default, [1]),
            (aten.max.dim, [0]),
            (aten.min.dim, [-1, True]),
        ]
    ],
    "triangles_and_sets": [
        *(case(aten.tril.default, x / 0, diagonal) for diagonal in [-(2**40), -1, 2, 2**40]),
        *(case(aten.triu.default, tensor, 1) for tensor in [*layouts(2, 3, 4), row]),
        case(aten.isin.Tensor_Tensor, x.t(), whole[0], invert=True),
        case(aten.isin.Tensor_Tensor, x, ramp(0)),
        case(aten.isin.Tensor_Tensor, x > 0, x),
        case(aten.isin.Tensor_Scalar, whole, 4.0),
        case(aten.isin.Scalar_Tensor, 4, x),
    ],
    "norms": [
        *(
            case(aten.linalg_vector_norm.default, x, order, [1])
            for order in [0, 1, 2, -1.5, torch.inf, -torch.inf]
        ),
        *(case(aten.linalg_vector_norm.default, x[:0], order) for order in [2, -1, torch.inf]),
        case(aten.linalg_vector_norm.default, whole),
        case(aten.linalg_vector_norm.default, x, dtype=torch.float16),
        case(aten._foreach_norm.Scalar, [x, row]),
    ],
    "scans": [
        case(aten.cumsum.default, torch.full((5000,), 0.1), 0, values="exact"),
        case(aten.cumsum.default, x > 0, 1),
        case(aten.cumsum.default, x, 1, dtype=torch.int8),
        case(aten.cumsum.default, x, 2),
        case(aten.cumsum_.default, whole, 0),
        case(aten.cumprod_.default, x.t(), 1),
    ],
    "metadata": [
        case(aten.sym_size.int, x, -1),
        case(aten.sym_stride.int, x.t(), 1),
        case(aten.sym_numel.default, x),
        case(aten.sym_storage_offset.default, x),
        *(case(aten._local_scalar_dense.default, ramp(1, dtype=dtype)) for dtype in DTYPES),
    ],
    "assertions": [
        *(case(aten._assert_scalar.default, truth, "no") for truth in (True, False)),
        *(case(aten._assert_async.msg, torch.tensor(truth), "no") for truth in (True, False)),
        case(aten._assert_async.default, x),
        case(aten._assert_tensor_metadata.default, x, [3, 4], [4, 1], torch.float32),
        case(aten._assert_tensor_metadata.default, x, None, None, torch.int32),
        case(aten._is_all_true.default, x > 0),
        case(aten._is_any_true.default, x > 0),
    ],
    "random": [
        case(function, *args, values="any", **kwargs)
        for function, args, kwargs in [
            (aten.rand.default, [[2, 3]], {"dtype": torch.bfloat16}),
            (aten.rand.default, [[2, 3]], {"dtype": torch.int32}),
            (aten.rand.generator, [[0]], {"generator": None}),
            (aten.randn.generator, [[]], {"generator": None}),
            (aten.uniform.default, [x.t(), -1.0, 1.0], {}),
            (aten.uniform.default, [x, 1.0, -1.0], {}),
            (aten.uniform.default, [x.half(), 0.0, 1e6], {}),
            (aten.normal_functional.default, [x.t()], {}),
            (aten.normal_functional.default, [x, 0.0, -1.0], {}),
            (aten.bernoulli.p, [whole.t(), 0.5], {}),
            (aten.bernoulli.p, [x, 1.5], {}),
            (aten.bernoulli.default, [half.t()], {}),
            (aten.bernoulli.default, [x], {}),
            (aten.bernoulli.Tensor, [whole.t(), half[:, 0]], {}),
            (aten.bernoulli_.Tensor, [whole, half], {}),
            (aten.native_dropout.default, [x.t(), 0.5, True], {}),
            (aten.native_dropout.default, [x.t(), 0.5, False], {}),
            (aten.native_dropout.default, [x, 1.5, True], {}),
            (aten.native_dropout.default, [whole, 0.5, True], {}),
        ]
    ],
    "refusals": [
        case(aten.add.Tensor, x, ramp(3)),
        case(aten.native_layer_norm.default, x, [3], None, None, 1e-5),
        case(aten.native_layer_norm.default, x, [], None, None, 1e-5),
        case(aten.native_layer_norm.default, row, [3, 4], None, None, 1e-5),
        case(aten.native_layer_norm.default, x, [4], ramp(3), None, 1e-5),
        case(aten.native_layer_norm.default, x, [4], row, ramp(1, 4), 1e-5),
        case(aten.native_layer_norm.default, x, [4], row.double(), None, 1e-5),
        case(aten.native_layer_norm.default, x.bfloat16(), [4], row, row.bfloat16(), 1e-5),
        case(aten.native_layer_norm.default, whole, [4], None, None, 1e-5),
        case(aten._softmax.default, x, 2, False),
        case(aten._softmax.default, ramp(), 1, False),
        case(aten._softmax.default, whole, 0, False),
        case(aten._log_softmax.default, x.half(), 0, True),
        case(aten.polygamma.default, -1, x),
        case(aten.clamp.default, x),
        case(aten.where.self, x, x, x),
        case(aten.cat.default, []),
        case(aten.cat.default, [x, row]),
        case(aten.cat.default, [x, x.t()]),
        case(aten.cat.default, [x, x], 2),
        case(aten.cat.default, [ramp()]),
        case(aten.sum.dim_IntList, x, [0, -2]),
        case(aten.mean.default, whole),
        case(aten.amax.default, ramp(0, 2), [0]),
        case(aten.max.default, ramp(0)),
        case(aten.select.int, x, 0, 3),
        case(aten.slice.Tensor, x, 0, 0, 2, 0),
        case(aten.reshape.default, x, [5, -1]),
        case(aten.reshape.default, x, [-1, -1]),
        case(aten.expand.default, x, [2, 4]),
        case(aten.permute.default, x, [0, 0]),
        case(aten.zeros.default, [-1]),
        case(aten.arange.start_step, 0, 5, -1),
        case(aten.nll_loss_forward.default, x, classes + 1, None, 1, -100),
        case(aten.nll_loss_forward.default, x, classes - 1, None, 0, -100),
        case(aten.nll_loss_forward.default, x, classes[:2], None, 1, -100),
        case(aten.nll_loss_forward.default, x, classes, ramp(3), 1, -100),
        case(aten.nll_loss_backward.default, ramp(), x, classes + 1, None, 1, -100, ramp()),
    ],
}


@pytest.mark.parametrize("group", CALLS)
def test_calls(group):
    check_direct(CALLS[group])
    check_direct(CALLS[group], late=[int, float], shared={})
