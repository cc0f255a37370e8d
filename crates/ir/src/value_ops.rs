//! The primitives as methods and operators of [`Value`].

use std::ops;

use crate::trace::{self, elementwise, single, with_graph};
use crate::{
    Binary, Comparison, Coordinate, DType, Elementwise, Literal, Prim, Size, TensorType, Unary, Value, Window,
};

/// A value, or a number that takes the dtype and shape of the value beside it.
pub trait Operand: Copy {
    fn like(self, other: Value) -> Value;
}

impl Operand for Value {
    fn like(self, _: Value) -> Value {
        self
    }
}

impl Operand for f64 {
    fn like(self, other: Value) -> Value {
        trace::constant(Literal::from_f64(other.dtype(), self), &other.shape())
    }
}

impl Operand for i64 {
    fn like(self, other: Value) -> Value {
        trace::constant(Literal::from_i64(other.dtype(), self), &other.shape())
    }
}

macro_rules! unary_methods {
    ($($method:ident $op:ident),*) => {$(
        pub fn $method(self) -> Value {
            self.unary(Unary::$op)
        }
    )*};
}

macro_rules! binary_methods {
    ($($method:ident $op:ident),*) => {$(
        pub fn $method(self, other: impl Operand) -> Value {
            self.binary(Binary::$op, other)
        }
    )*};
}

macro_rules! comparisons {
    ($($method:ident $op:ident $order:expr),*) => {$(
        pub fn $method(self, other: impl Operand) -> Value {
            let operands = [self, other.like(self)];
            elementwise(Elementwise::Compare(Comparison::$op), &$order.map(|n: usize| operands[n]))[0]
        }
    )*};
}

impl Value {
    pub fn ty(self) -> TensorType {
        with_graph(|graph| graph[self].clone())
    }

    pub fn dtype(self) -> DType {
        with_graph(|graph| graph[self].dtype)
    }

    pub fn shape(self) -> Vec<Size> {
        self.ty().shape
    }

    /// The literal that fills this value, if it is a constant.
    pub fn as_literal(self) -> Option<Literal> {
        with_graph(|graph| match graph.producer(self)?.prim {
            Prim::Constant(literal) => Some(literal),
            _ => None,
        })
    }

    pub fn unary(self, op: Unary) -> Value {
        elementwise(Elementwise::Unary(op), &[self])[0]
    }

    pub fn binary(self, op: Binary, other: impl Operand) -> Value {
        elementwise(Elementwise::Binary(op), &[self, other.like(self)])[0]
    }

    unary_methods!(
        abs Abs, sqrt Sqrt, floor Floor, ceil Ceil, trunc Trunc, round Round, exp Exp, expm1 Expm1, log Log,
        log1p Log1p, sin Sin, cos Cos, tanh Tanh, erf Erf, lgamma Lgamma, digamma Digamma, trigamma Trigamma
    );
    binary_methods!(min Min, max Max, shr_logical ShiftRightLogical, mul_high MulHigh, pow Pow, zeta Zeta);
    comparisons!(
        equal Equal [0, 1], not_equal NotEqual [0, 1], lt Less [0, 1], le LessEqual [0, 1], gt Less [1, 0],
        ge LessEqual [1, 0]
    );

    pub fn is_nan(self) -> Value {
        self.not_equal(self)
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Operand, addend: impl Operand) -> Value {
        elementwise(Elementwise::Fma, &[self, factor.like(self), addend.like(self)])[0]
    }

    /// `if self { then } else { otherwise }`.
    pub fn select(self, then: impl Operand, otherwise: Value) -> Value {
        elementwise(Elementwise::Select, &[self, then.like(otherwise), otherwise])[0]
    }

    pub fn convert(self, dtype: DType) -> Value {
        match self.as_literal() {
            _ if self.dtype() == dtype => self,
            Some(literal) => trace::constant(literal.convert(dtype), &self.shape()),
            None if self.dtype() == DType::F64 && dtype.is_half() => {
                // A float32 whose last bit is set if any were lost rounds to 16 bits as the float64 would.
                let near = self.convert(DType::F32);
                let (exact, rounded) = (self.abs(), near.convert(DType::F64).abs());
                let towards_zero = near.bitcast(DType::I32) - rounded.gt(exact).convert(DType::I32);
                (towards_zero | rounded.not_equal(exact).convert(DType::I32))
                    .bitcast(DType::F32)
                    .convert(dtype)
            }
            None => elementwise(Elementwise::Convert(dtype), &[self])[0],
        }
    }

    pub fn bitcast(self, dtype: DType) -> Value {
        if self.dtype() == dtype { self } else { elementwise(Elementwise::Bitcast(dtype), &[self])[0] }
    }

    /// See [`Elementwise::Lookup`].
    pub fn lookup(self, table: &[Literal]) -> Value {
        elementwise(Elementwise::Lookup(table.into()), &[self])[0]
    }

    fn view(self, prim: Prim, shape: &[Size]) -> Value {
        let view = single(prim, &[self], self.dtype(), shape);
        self.as_literal().map_or(view, |literal| trace::constant(literal, shape))
    }

    /// The operand of this value's node, if that is the primitive.
    fn through(self, prim: Prim) -> Value {
        with_graph(|graph| {
            graph.producer(self).filter(|node| node.prim == prim).map_or(self, |node| node.operands[0])
        })
    }

    pub fn broadcast(self, shape: &[Size]) -> Value {
        if self.shape() == shape { self } else { self.through(Prim::Broadcast).view(Prim::Broadcast, shape) }
    }

    pub fn reshape(self, shape: &[Size]) -> Value {
        let source = self.through(Prim::Reshape);
        if source.shape() == shape { source } else { source.view(Prim::Reshape, shape) }
    }

    pub fn transpose(self, permutation: &[usize]) -> Value {
        let shape = self.shape();
        if permutation.iter().copied().eq(0..shape.len()) {
            return self;
        }
        let permuted: Vec<Size> = permutation.iter().map(|&dim| shape[dim].clone()).collect();
        self.view(Prim::Transpose { permutation: permutation.to_vec() }, &permuted)
    }

    /// `length` elements of `dim`, from `start` on, `step` apart.
    pub fn slice(self, dim: usize, start: Size, length: Size, step: i64) -> Value {
        let mut shape = self.shape();
        if (&start, &length, step) == (&Size::ZERO, &shape[dim], 1) {
            return self;
        }
        let (mut starts, mut steps) = (vec![Size::ZERO; shape.len()], vec![1; shape.len()]);
        (starts[dim], steps[dim], shape[dim]) = (start, step, length);
        self.view(Prim::Slice { starts, steps }, &shape)
    }

    /// See [`Prim::Strided`].
    pub fn strided(self, shape: &[Size], strides: &[Size], offset: Size) -> Value {
        self.view(Prim::Strided { offset, strides: strides.to_vec() }, shape)
    }

    /// See [`Prim::Windows`]. It takes as many windows of these lengths as fit.
    pub fn windows(self, windows: &[Window], lengths: &[Size]) -> Value {
        let mut shape = self.shape();
        for (window, length) in windows.iter().zip(lengths) {
            shape[window.dim] =
                (&shape[window.dim] - (length - 1) * window.dilation - 1).floor_div(window.step) + 1;
        }
        self.view(Prim::Windows(windows.to_vec()), &[&shape, lengths].concat())
    }

    /// Adds `before` and `after` elements in each dim.
    pub fn pad(self, before: &[Size], after: &[Size], fill: Literal) -> Value {
        if before.iter().chain(after).all(|width| *width == Size::ZERO) {
            return self;
        }
        let shape: Vec<Size> = self
            .shape()
            .iter()
            .zip(before)
            .zip(after)
            .map(|((own, before), after)| own + before + after)
            .collect();
        single(Prim::Pad { starts: before.to_vec(), fill }, &[self], self.dtype(), &shape)
    }

    /// See [`Prim::UpdateSlice`].
    pub fn update_slice(self, update: Value, starts: &[Size], steps: &[i64]) -> Value {
        let prim = Prim::UpdateSlice { starts: starts.to_vec(), steps: steps.to_vec() };
        single(prim, &[self, update], self.dtype(), &self.shape())
    }

    /// See [`Prim::Gather`]. There is at least one index.
    pub fn gather(self, coordinates: &[Coordinate], indices: &[Value]) -> Value {
        let shape = indices[0].shape();
        let is_empty = || trace::with_guards(|guards| guards.equal(shape.iter().product::<Size>(), 0));
        match trace::unbroadcast(indices, |dim| coordinates.contains(&Coordinate::Dim(dim))) {
            Some(shrunk) if !is_empty() => self.gather(coordinates, &shrunk).broadcast(&shape),
            _ => single(
                Prim::Gather { coordinates: coordinates.to_vec() },
                &[&[self], indices].concat(),
                self.dtype(),
                &shape,
            ),
        }
    }

    /// See [`Prim::Scatter`].
    pub fn scatter(
        self,
        updates: Value,
        coordinates: &[Coordinate],
        indices: &[Value],
        combine: Option<Binary>,
    ) -> Value {
        let prim = Prim::Scatter { coordinates: coordinates.to_vec(), combine };
        single(prim, &[&[self, updates], indices].concat(), self.dtype(), &self.shape())
    }

    /// See [`Prim::Dot`].
    pub fn dot(self, other: Value, dims: &[usize]) -> Value {
        single(
            Prim::Dot { dims: dims.to_vec() },
            &[self, other],
            self.dtype(),
            &trace::without(&self.shape(), dims),
        )
    }

    /// Folds `dims` away with one binary primitive.
    pub fn fold(self, op: Binary, identity: Literal, dims: &[usize]) -> Value {
        trace::reduce(&[self], dims, &[identity], |a, b| vec![a[0].binary(op, b[0])])[0]
    }

    pub fn sum(self, dims: &[usize]) -> Value {
        self.fold(Binary::Add, Literal::from_i64(self.dtype(), 0), dims)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<T: Operand> ops::$trait<T> for Value {
            type Output = Value;
            fn $method(self, other: T) -> Value {
                self.binary(Binary::$op, other)
            }
        }
        operators!(@number $trait $method $op f64);
        operators!(@number $trait $method $op i64);
    )*};
    (@number $trait:ident $method:ident $op:ident $number:ty) => {
        impl ops::$trait<Value> for $number {
            type Output = Value;
            fn $method(self, other: Value) -> Value {
                self.like(other).binary(Binary::$op, other)
            }
        }
    };
}
operators!(
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And, BitOr bitor Or,
    BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight
);

impl ops::Neg for Value {
    type Output = Value;
    fn neg(self) -> Value {
        self.unary(Unary::Neg)
    }
}

impl ops::Not for Value {
    type Output = Value;
    fn not(self) -> Value {
        self.unary(Unary::Not)
    }
}
