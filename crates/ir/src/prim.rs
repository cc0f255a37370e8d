//! The primitives. These comments are their specification; `typing` holds their shape rules.

use std::sync::Arc;

use crate::{DType, Error, Formula, Literal, Size};

/// Float functions take float32 and float64 only. Integer arithmetic wraps around.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Of floats (flips the sign bit) and integers.
    Neg,
    /// Of floats (clears the sign bit) and integers.
    Abs,
    /// Of integers and bools.
    Not,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    /// To the nearest integer, ties to even.
    Round,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tanh,
    Erf,
    /// `log |Γ(x)|`: +inf at the poles and at both infinities.
    Lgamma,
    /// ∓inf at ±0, and NaN at negative integers and at -inf.
    Digamma,
    /// The derivative of digamma: +inf at the poles, and NaN at -inf.
    Trigamma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round toward zero. A zero divisor gives 0, and `MIN / -1` wraps to `MIN`.
    Div,
    /// The exact remainder with the dividend's sign: C's `fmod`, or `a - b * Div(a, b)` for integers.
    Rem,
    /// NaN if either operand is, else `if a < b { a } else { b }`.
    Min,
    /// NaN if either operand is, else `if a > b { a } else { b }`.
    Max,
    /// `And`, `Or` and `Xor` take integers and bools.
    And,
    Or,
    Xor,
    /// In every shift, a count that is negative or not below the width shifts all bits out.
    ShiftLeft,
    /// Fills with the sign bit, if the dtype has one.
    ShiftRight,
    /// Fills with zeros. For int32 and int64.
    ShiftRightLogical,
    /// The high half of the product of two int32s, taken as unsigned.
    MulHigh,
    /// C's `pow`, for floats.
    Pow,
    /// Hurwitz's `ζ(s, q) = Σ (k + q)^-s`. It is +inf for `s == 1`, and NaN for `s < 1`. Otherwise it is
    /// +inf for whole `q <= 0`, and NaN for other negative `q` unless `s` is whole.
    Zeta,
}

/// Only `NotEqual` holds for a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessEqual,
}

/// A function of single elements. Operands and results all have one shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Elementwise {
    Unary(Unary),
    Binary(Binary),
    /// `a * b + c`, rounded once.
    Fma,
    /// Of any dtype but the 16-bit floats.
    Compare(Comparison),
    /// `if condition { a } else { b }`, of any dtype.
    Select,
    /// To bool it is `x != 0`. Integers wrap. Floats round to nearest even, and whatever becomes a 16-bit
    /// float becomes a float32 first. It cannot be a float64, which [`crate::Value::convert`] rounds only once.
    /// A float becomes an integer by truncation, where NaN and values out of range give `MIN`; integers
    /// narrower than int32 are wrapped from that int32.
    Convert(DType),
    /// Between dtypes of one width, but not bool.
    Bitcast(DType),
    /// `table[index % table.len()]` for an int32 index taken as unsigned. The table holds 32- or 64-bit
    /// elements, and its length is a power of two of at most 32.
    Lookup(Arc<[Literal]>),
    /// Philox4x32-10. Four counter words and two key words give four random words, all int32.
    Philox,
    Formula(Formula),
}

/// Where one coordinate of a gathered element comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Coordinate {
    /// The result's own coordinate in this dim, which is no longer than the source's.
    Dim(usize),
    /// The element of this index operand (the first is 1), clamped into range.
    Operand(usize),
}

/// How windows slide along one dim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub dim: usize,
    /// From one window to the next.
    pub step: i64,
    /// From one element of a window to the next.
    pub dilation: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Prim {
    /// Every element is the literal.
    Constant(Literal),
    /// Every element is the size, as an int64.
    SizeValue(Size),
    /// Every element is its own coordinate in `dim`, as an int32 (wrapped) or an int64.
    Iota {
        dim: usize,
    },
    Elementwise(Elementwise),
    /// Repeats dims of size 1. The rank stays.
    Broadcast,
    /// Keeps the row-major order of the elements.
    Reshape,
    /// Dim `d` of the result is dim `permutation[d]` of the operand.
    Transpose {
        permutation: Vec<usize>,
    },
    /// `result[i] = operand[starts + i * steps]` in each dim. A negative step reverses.
    Slice {
        starts: Vec<Size>,
        steps: Vec<i64>,
    },
    /// `result[i] = operand[offset + Σ i * strides]`, for an operand of rank 1.
    Strided {
        offset: Size,
        strides: Vec<Size>,
    },
    /// Each window's dim counts windows, and one more dim for each, at the end, counts within them: the
    /// operand's coordinate is `position * step + within * dilation`.
    Windows(Vec<Window>),
    Concat {
        dim: usize,
    },
    /// The operand at `starts`, surrounded by the literal.
    Pad {
        starts: Vec<Size>,
        fill: Literal,
    },
    /// The first operand, with the second in the place of the elements that such a `Slice` would take.
    UpdateSlice {
        starts: Vec<Size>,
        steps: Vec<i64>,
    },
    /// The first operand, with each element of the second put where `Gather` would take it from. The int64
    /// operands that follow have the second's shape. Updates are made in row-major order, and each replaces
    /// the element there, or is combined with it as the second operand of `combine`.
    Scatter {
        coordinates: Vec<Coordinate>,
        combine: Option<Binary>,
    },
    /// The sum over the sorted `dims` of the product of two tensors of one shape, in float32 or float64. It
    /// adds in any order, and may skip the rounding of products. With broadcasts and windows as operands, it is
    /// every matrix product and convolution.
    Dot {
        dims: Vec<usize>,
    },
    /// Like `Reduce` over one dim, but it keeps the total after each element. The region need not be commutative,
    /// and floats are rounded as if the elements were taken one by one.
    Scan {
        dim: usize,
        identity: Vec<Literal>,
    },
    /// Sorts each row, along the last dim, of an int32 or int64 tensor, with equal elements in their old order. It
    /// gives the old positions, as int64, of the sorted elements from `start` on, as many as the result is wide.
    Sort {
        start: Size,
    },
    /// The operands are a source, then int64 tensors of the result's shape. There is one coordinate for each
    /// dim of the source, which is empty only if the result is.
    Gather {
        coordinates: Vec<Coordinate>,
    },
    /// Folds tensors of one shape together over the sorted `dims`, which the results lack.
    ///
    /// The region takes two tuples of scalars and gives one, using only its parameters, constants and
    /// elementwise primitives. It is taken to be associative and commutative, with `identity` as its identity.
    Reduce {
        dims: Vec<usize>,
        identity: Vec<Literal>,
    },
    /// Fails with the error unless every element of the bool operand is true. It is never dead code.
    Check(Arc<Error>),
    /// The results of the first region if the scalar bool operand is true, else those of the second.
    If,
    /// The operands are the first state. While the first region maps the state to a true scalar, the second
    /// maps it to the next state. The results are the last state.
    While,
}

impl Prim {
    /// The sizes among its settings.
    pub fn sizes(&self) -> Vec<&Size> {
        match self {
            Prim::SizeValue(size) | Prim::Sort { start: size } => vec![size],
            Prim::Slice { starts, .. } | Prim::Pad { starts, .. } | Prim::UpdateSlice { starts, .. } => {
                starts.iter().collect()
            }
            Prim::Strided { offset, strides } => strides.iter().chain([offset]).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether each result element is an element of the only operand, found by index arithmetic.
    pub fn is_view(&self) -> bool {
        matches!(
            self,
            Prim::Broadcast
                | Prim::Reshape
                | Prim::Transpose { .. }
                | Prim::Slice { .. }
                | Prim::Strided { .. }
                | Prim::Windows(_)
        )
    }
}
