//! The dtype and shape rule of each primitive. Tracing verifies every node against it.

use crate::{
    Binary, Coordinate, DType, Elementwise, Graph, Guards, Literal, Prim, Region, Size, TensorType, Unary,
    Value,
};

impl Elementwise {
    /// The dtypes of the results, or `None` if the function does not take such operands.
    pub fn result_dtypes(&self, operands: &[DType]) -> Option<Vec<DType>> {
        use DType::*;
        let only = |valid: bool, dtype: DType| valid.then(|| vec![dtype]);
        match (self, operands) {
            (Self::Unary(op), &[x]) => only(op.accepts(x), x),
            (Self::Binary(op), &[a, b]) => only(a == b && op.accepts(a), a),
            (Self::Fma, &[a, b, c]) => only(a == b && a == c && matches!(a, F32 | F64), a),
            (Self::Compare(_), &[a, b]) => only(a == b && !a.is_half(), Bool),
            (Self::Select, &[Bool, a, b]) => only(a == b, a),
            (&Self::Convert(to), &[x]) => only(x != F64 || !to.is_half(), to),
            (&Self::Bitcast(to), &[x]) => only(x.bytes() == to.bytes() && x != Bool && to != Bool, to),
            (Self::Lookup(table), &[I32]) => {
                let dtype = table.first()?.dtype();
                let uniform = dtype.bytes() >= 4 && table.iter().all(|entry| entry.dtype() == dtype);
                only(uniform && table.len().is_power_of_two() && table.len() <= 32, dtype)
            }
            (Self::Philox, &[I32, I32, I32, I32, I32, I32]) => Some(vec![I32; 4]),
            (Self::Formula(formula), _) => formula.result_dtypes(operands),
            _ => None,
        }
    }
}

impl Unary {
    pub fn accepts(self, dtype: DType) -> bool {
        let float = matches!(dtype, DType::F32 | DType::F64);
        match self {
            Self::Neg | Self::Abs => float || dtype.is_int(),
            Self::Not => !dtype.is_float(),
            _ => float,
        }
    }
}

impl Binary {
    pub fn accepts(self, dtype: DType) -> bool {
        let float = matches!(dtype, DType::F32 | DType::F64);
        match self {
            Self::Add | Self::Sub | Self::Mul | Self::Div | Self::Rem | Self::Min | Self::Max => {
                float || dtype.is_int()
            }
            Self::And | Self::Or | Self::Xor => !dtype.is_float(),
            Self::ShiftLeft | Self::ShiftRight => dtype.is_int(),
            Self::ShiftRightLogical => matches!(dtype, DType::I32 | DType::I64),
            Self::MulHigh => dtype == DType::I32,
            Self::Pow | Self::Zeta => float,
        }
    }
}

/// Whether a node is well formed. Whatever this takes for granted about sizes becomes a guard.
pub(crate) fn verify(
    graph: &Graph,
    guards: &mut Guards,
    prim: &Prim,
    operands: &[Value],
    regions: &[Region],
    results: &[TensorType],
) -> bool {
    let types = |values: &[Value]| values.iter().map(|&value| graph[value].clone()).collect::<Vec<_>>();
    let dtypes = |types: &[TensorType]| types.iter().map(|ty| ty.dtype).collect::<Vec<_>>();
    let operands = types(operands);
    let truth = [TensorType::scalar(DType::Bool)];
    match (prim, &operands[..], regions, results) {
        (Prim::Constant(literal), [], [], [out]) => out.dtype == literal.dtype(),
        (Prim::SizeValue(_), [], [], [out]) => out.dtype == DType::I64,
        (Prim::Iota { dim }, [], [], [out]) => {
            *dim < out.shape.len() && matches!(out.dtype, DType::I32 | DType::I64)
        }
        (Prim::Elementwise(op), _, [], [out, ..]) => {
            op.result_dtypes(&dtypes(&operands)) == Some(dtypes(results))
                && operands.iter().chain(results).all(|ty| same_shape(guards, &ty.shape, &out.shape))
        }
        (_, [x], [], [out]) if prim.is_view() => x.dtype == out.dtype && verify_view(guards, prim, x, out),
        (&Prim::Concat { dim }, [_, ..], [], [out]) => {
            let rank = out.shape.len();
            let fits = |piece: &TensorType| {
                (piece.dtype, piece.shape.len()) == (out.dtype, rank)
                    && (0..rank).all(|d| d == dim || guards.equal(&piece.shape[d], &out.shape[d]))
            };
            dim < rank && operands.iter().all(fits)
        }
        (Prim::Pad { starts, fill }, [x], [], [out]) => {
            let rank = x.shape.len();
            let fits = |dim: usize| {
                !guards.less(&starts[dim], 0) && !guards.less(&out.shape[dim], &starts[dim] + &x.shape[dim])
            };
            (fill.dtype(), starts.len(), out.shape.len()) == (x.dtype, rank, rank) && (0..rank).all(fits)
        }
        (Prim::UpdateSlice { starts, steps }, [base, update], [], _) => {
            let slice = Prim::Slice { starts: starts.clone(), steps: steps.clone() };
            base.dtype == update.dtype && !steps.contains(&0) && verify_view(guards, &slice, base, update)
        }
        (Prim::Gather { coordinates }, [source, indices @ ..], [], [out]) => {
            verify_coordinates(guards, coordinates, source, indices, out)
        }
        (Prim::Scatter { coordinates, combine }, [base, updates, indices @ ..], [], _) => {
            combine.is_none_or(|op| op.accepts(base.dtype))
                && verify_coordinates(guards, coordinates, base, indices, updates)
        }
        (Prim::Dot { dims }, [a, b], [], _) => {
            a.dtype == b.dtype
                && matches!(a.dtype, DType::F32 | DType::F64)
                && same_shape(guards, &a.shape, &b.shape)
                && are_dims_of(dims, a)
        }
        (Prim::Reduce { dims, identity }, _, [combine], _) => {
            verify_fold(graph, guards, dims, identity, &operands, combine)
        }
        (&Prim::Scan { dim, ref identity }, _, [combine], _) => {
            verify_fold(graph, guards, &[dim], identity, &operands, combine)
        }
        (Prim::Sort { start }, [keys], [], [out]) => {
            matches!(keys.dtype, DType::I32 | DType::I64)
                && keys.shape.last().zip(out.shape.last()).is_some_and(|(length, count)| {
                    !guards.less(start, 0) && !guards.less(count, 0) && !guards.less(length, start + count)
                })
        }
        (Prim::Check(_), [condition], [], []) => condition.dtype == DType::Bool,
        (Prim::If, _, [then, otherwise], _) => {
            operands == truth && types(&then.results) == results && types(&otherwise.results) == results
        }
        (Prim::While, _, [condition, step], _) => {
            types(&condition.results) == truth && types(&step.results) == operands
        }
        _ => false,
    }
}

fn are_dims_of(dims: &[usize], tensor: &TensorType) -> bool {
    dims.is_sorted_by(|a, b| a < b) && dims.iter().all(|&dim| dim < tensor.shape.len())
}

/// Whether the coordinates find an element of `whole` for each element of `part`.
fn verify_coordinates(
    guards: &mut Guards,
    coordinates: &[Coordinate],
    whole: &TensorType,
    indices: &[TensorType],
    part: &TensorType,
) -> bool {
    let empty = guards.equal(part.numel(), 0);
    (whole.dtype, whole.shape.len()) == (part.dtype, coordinates.len())
        && indices.iter().all(|ty| ty.dtype == DType::I64 && same_shape(guards, &ty.shape, &part.shape))
        && coordinates.iter().zip(&whole.shape).all(|(coordinate, extent)| match *coordinate {
            Coordinate::Dim(dim) => part.shape.get(dim).is_some_and(|own| !guards.less(extent, own)),
            Coordinate::Operand(n) => (1..=indices.len()).contains(&n) && (empty || guards.less(0, extent)),
        })
}

fn verify_fold(
    graph: &Graph,
    guards: &mut Guards,
    dims: &[usize],
    identity: &[Literal],
    operands: &[TensorType],
    combine: &Region,
) -> bool {
    let dtypes = || identity.iter().map(|literal| literal.dtype());
    operands.first().is_some_and(|first| are_dims_of(dims, first))
        && operands.iter().all(|ty| same_shape(guards, &ty.shape, &operands[0].shape))
        && operands.iter().map(|ty| ty.dtype).eq(dtypes())
        && combine.results.iter().map(|&result| graph[result].clone()).eq(dtypes().map(TensorType::scalar))
        && is_closed_formula(graph, combine)
}

/// Whether the region uses only its parameters, constants and elementwise primitives.
fn is_closed_formula(graph: &Graph, region: &Region) -> bool {
    let nodes = || graph.nodes_of(region);
    let is_own = |value| region.params.contains(value) || nodes().any(|node| node.results.contains(value));
    nodes().all(|node| matches!(node.prim, Prim::Constant(_) | Prim::Elementwise(_)))
        && nodes().flat_map(|node| &node.operands).chain(&region.results).all(is_own)
}

fn same_shape(guards: &mut Guards, a: &[Size], b: &[Size]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| guards.equal(a, b))
}

fn verify_view(guards: &mut Guards, prim: &Prim, x: &TensorType, out: &TensorType) -> bool {
    let rank = x.shape.len();
    let in_range = |guards: &mut Guards, index: &Size, extent: &Size| {
        !guards.less(index, 0) && guards.less(index, extent)
    };
    if out.shape.iter().any(|extent| guards.less(extent, 0)) {
        return false;
    }
    match prim {
        Prim::Broadcast => {
            let mut dims = x.shape.iter().zip(&out.shape);
            rank == out.shape.len()
                && dims.all(|(from, to)| from == to || guards.equal(from, 1) || guards.equal(from, to))
        }
        Prim::Reshape => guards.equal(x.numel(), out.numel()),
        Prim::Transpose { permutation } => {
            permutation.len() == rank && (0..rank).all(|dim| permutation.contains(&dim))
        }
        Prim::Slice { starts, steps } => {
            [starts.len(), steps.len(), out.shape.len()] == [rank; 3]
                && (0..rank).all(|dim| {
                    let last = &starts[dim] + (&out.shape[dim] - 1) * steps[dim];
                    guards.equal(&out.shape[dim], 0)
                        || in_range(guards, &starts[dim], &x.shape[dim])
                            && in_range(guards, &last, &x.shape[dim])
                })
        }
        Prim::Windows(windows) => {
            let dims: Vec<usize> = windows.iter().map(|window| window.dim).collect();
            out.shape.len() == rank + windows.len()
                && are_dims_of(&dims, x)
                && windows.iter().zip(&out.shape[rank..]).all(|(window, length)| {
                    let last = (&out.shape[window.dim] - 1) * window.step + (length - 1) * window.dilation;
                    window.step > 0
                        && window.dilation > 0
                        && (guards.equal(out.numel(), 0) || guards.less(last, &x.shape[window.dim]))
                })
        }
        Prim::Strided { offset, strides } => {
            let last = offset
                + out.shape.iter().zip(strides).map(|(extent, stride)| (extent - 1) * stride).sum::<Size>();
            (rank, strides.len()) == (1, out.shape.len())
                && strides.iter().all(|stride| !guards.less(stride, 0))
                && (guards.equal(out.numel(), 0)
                    || [offset, &last].iter().all(|at| in_range(guards, at, &x.shape[0])))
        }
        _ => false,
    }
}
