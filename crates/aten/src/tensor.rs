//! The handle that operators compute with, and its methods that rearrange or reduce elements.
//!
//! These methods compute elements only. They take arguments that the operator has checked, and their results
//! have no place in memory until `memory` gives them one.

use std::fmt;

use primfuse_ir::{Binary, Coordinate, DType, Literal, Result, Size, Value, trace};

use crate::elementwise::saturating;
use crate::error::ensure;
use crate::memory::Address;
use crate::promotion::computed;
use crate::shape::{self, Ask, hints, inserted, replaced, same_sizes, without};

#[derive(Clone, Copy, Debug)]
pub struct Tensor {
    /// Of `dtype`, or the float32 that a 16-bit float is computed in until it is [`Tensor::rounded`].
    value: Value,
    dtype: DType,
    place: Place,
}

#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// A Python number, which takes the dtype of the tensor beside it.
    Number,
    Temporary,
    Memory(Address),
}

impl From<Value> for Tensor {
    fn from(value: Value) -> Self {
        Self::new(value, value.dtype(), Place::Temporary)
    }
}

impl Tensor {
    pub fn new(value: Value, dtype: DType, place: Place) -> Self {
        Self { value, dtype, place }
    }

    pub fn at(value: Value, address: Address) -> Self {
        Self::new(value, value.dtype(), Place::Memory(address))
    }

    pub fn full(fill: impl Into<Tensor>, dtype: DType, shape: &[Size]) -> Self {
        fill.into().to(dtype).expand(shape)
    }

    /// `0, 1, ...` as int32 or int64.
    pub fn iota(dtype: DType, length: Size) -> Self {
        trace::iota(dtype, &[length], 0).into()
    }

    /// Joins tensors of one dtype.
    pub fn concat(pieces: &[Tensor], dim: usize) -> Self {
        let filled = pieces.iter().filter(|piece| piece.size(dim) != Size::ZERO);
        let values: Vec<Value> = filled.map(|piece| piece.value()).collect();
        if values.is_empty() { pieces[0] } else { trace::concat(&values, dim).into() }
    }

    /// The elements, in the tensor's dtype.
    pub fn value(self) -> Value {
        self.value.convert(self.dtype)
    }

    /// The elements, with whatever precision they have been computed to.
    pub fn unrounded_value(self) -> Value {
        self.value
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    pub fn place(self) -> Place {
        self.place
    }

    pub fn is_number(self) -> bool {
        matches!(self.place, Place::Number)
    }

    /// Whether the elements are the same in every call.
    pub fn is_constant(self) -> bool {
        trace::with_graph(|graph| graph.is_constant(self.value))
    }

    /// The number that fills the tensor, if it is known at compile time.
    pub fn known(self) -> Option<f64> {
        self.value.as_literal().map(Literal::to_f64)
    }

    pub fn shape(self) -> Vec<Size> {
        self.value.shape()
    }

    pub fn rank(self) -> usize {
        trace::with_graph(|graph| graph[self.value].shape.len())
    }

    pub fn size(self, dim: usize) -> Size {
        trace::with_graph(|graph| graph[self.value].shape[dim].clone())
    }

    pub fn numel(self) -> Size {
        trace::with_graph(|graph| graph[self.value].numel())
    }

    /// How many elements a reduction over `dims` folds into one.
    pub fn count(self, dims: &[usize]) -> Size {
        dims.iter().map(|&dim| self.size(dim)).product()
    }

    pub fn is_empty(self) -> bool {
        shape::is_empty(&self.shape())
    }

    pub fn dim(self, dim: i64) -> Result<usize> {
        shape::wrap_dim(dim, self.rank())
    }

    /// The wrapped dims, sorted. A 0-d tensor has none.
    pub fn dims(self, dims: &[i64]) -> Result<Vec<usize>> {
        let mut dims = shape::wrap_dims(dims, self.rank())?;
        dims.sort();
        Ok(dims)
    }

    /// Checks the argument of this name.
    pub fn check_like(self, name: &str, dtype: DType, shape: &[Size]) -> Result<()> {
        let fits = self.dtype == dtype && same_sizes(&self.shape(), shape);
        ensure!(fits, Runtime, "{name} must be {dtype}{:?}", hints(shape));
        Ok(())
    }

    /// Converts, and rounds unless the dtype stays.
    pub fn to(self, dtype: DType) -> Tensor {
        let value = if dtype == self.dtype { self.value } else { self.value.convert(dtype) };
        Self::new(value, dtype, Place::Temporary)
    }

    /// Converts, but keeps float32 precision if the dtype is a 16-bit float.
    pub fn to_unrounded(self, dtype: DType) -> Tensor {
        Self::new(self.value.convert(computed(dtype)), dtype, Place::Temporary)
    }

    /// Drops the extra precision of a 16-bit float. An operator's results are rounded for it.
    pub fn rounded(self) -> Tensor {
        Self { value: self.value(), ..self }
    }

    pub fn bitcast(self, dtype: DType) -> Tensor {
        self.value().bitcast(dtype).into()
    }

    /// A temporary of this dtype, whose elements may have more precision.
    pub fn rearranged(self, value: Value) -> Tensor {
        Self::new(value, self.dtype, Place::Temporary)
    }

    /// Applies a view to the elements, whatever their precision.
    pub fn map_value(self, view: impl FnOnce(Value) -> Value) -> Tensor {
        self.rearranged(view(self.value))
    }

    pub fn reshape(self, shape: &[Size]) -> Tensor {
        self.rearranged(self.value.reshape(shape))
    }

    pub fn flattened(self) -> Tensor {
        self.reshape(&[self.numel()])
    }

    pub fn unsqueeze(self, dim: usize) -> Tensor {
        self.reshape(&inserted(&self.shape(), dim, 1))
    }

    pub fn squeeze(self, dims: &[usize]) -> Tensor {
        self.reshape(&without(&self.shape(), dims))
    }

    /// Stands a vector along `dim` of a tensor of this rank, for broadcasting.
    pub fn along(self, dim: usize, rank: usize) -> Tensor {
        self.reshape(&replaced(&vec![Size::ONE; rank], dim, self.numel()))
    }

    pub fn permute(self, order: &[usize]) -> Tensor {
        self.rearranged(self.value.transpose(order))
    }

    /// Undoes `permute(order)`.
    pub fn unpermute(self, order: &[usize]) -> Tensor {
        let mut inverse: Vec<usize> = (0..order.len()).collect();
        inverse.sort_by_key(|&position| order[position]);
        self.permute(&inverse)
    }

    pub fn move_dim(self, from: usize, to: usize) -> Tensor {
        let mut order: Vec<usize> = (0..self.rank()).filter(|&dim| dim != from).collect();
        order.insert(to, from);
        self.permute(&order)
    }

    pub fn expand(self, shape: &[Size]) -> Tensor {
        let own = self.shape();
        if own == shape {
            return self.rearranged(self.value);
        }
        if let Some(literal) = self.value.as_literal() {
            return self.rearranged(trace::constant(literal, shape));
        }
        let padded = [&vec![Size::ONE; shape.len() - own.len()], &own[..]].concat();
        let value = self.value.reshape(&padded);
        let is_same = padded.iter().zip(shape).all(|(own, other)| own.assume_equal(other));
        self.rearranged(if is_same { value } else { value.broadcast(shape) })
    }

    /// `length` elements of `dim`, from `start` on, `step` apart.
    pub fn slice(self, dim: usize, start: impl Into<Size>, length: impl Into<Size>, step: i64) -> Tensor {
        self.rearranged(self.value.slice(dim, start.into(), length.into(), step))
    }

    pub fn reversed(self, dim: usize) -> Tensor {
        self.slice(dim, self.size(dim) - 1, self.size(dim), -1)
    }

    /// See [`primfuse_ir::Prim::Gather`].
    pub fn gather(self, coordinates: &[Coordinate], indices: &[Tensor]) -> Tensor {
        let indices: Vec<Value> = indices.iter().map(|index| index.value.convert(DType::I64)).collect();
        self.rearranged(self.value.gather(coordinates, &indices))
    }

    /// `result[.., i, ..] = self[.., index[.., i, ..], ..]`, with the index clamped.
    pub fn take_along(self, dim: usize, index: Tensor) -> Tensor {
        let coordinate = |own| if own == dim { Coordinate::Operand(1) } else { Coordinate::Dim(own) };
        self.gather(&(0..self.rank()).map(coordinate).collect::<Vec<_>>(), &[index])
    }

    /// Folds the sorted `dims`, and leaves them with size 1.
    fn fold(self, op: Binary, identity: impl FnOnce(DType) -> Literal, dims: &[usize]) -> Tensor {
        let value = self.value.convert(computed(self.dtype));
        if dims.is_empty() {
            return self.rearranged(value);
        }
        let kept = dims.iter().fold(self.shape(), |shape, &dim| replaced(&shape, dim, 1));
        self.rearranged(value.fold(saturating(op, self.dtype), identity(value.dtype()), dims).reshape(&kept))
    }

    pub fn sum(self, dims: &[usize]) -> Tensor {
        self.fold(Binary::Add, |dtype| Literal::from_i64(dtype, 0), dims)
    }

    pub fn prod(self, dims: &[usize]) -> Tensor {
        self.fold(Binary::Mul, |dtype| Literal::from_i64(dtype, 1), dims)
    }

    pub fn mean(self, dims: &[usize]) -> Tensor {
        self.sum(dims) / &self.count(dims)
    }

    pub fn amax(self, dims: &[usize]) -> Tensor {
        self.fold(Binary::Max, |dtype| extremes(dtype)[0], dims)
    }

    pub fn amin(self, dims: &[usize]) -> Tensor {
        self.fold(Binary::Min, |dtype| extremes(dtype)[1], dims)
    }
}

/// The least and the greatest element of a dtype.
pub fn extremes(dtype: DType) -> [Literal; 2] {
    let greatest = i64::MAX >> (64 - dtype.bits());
    match dtype {
        _ if dtype.is_float() => [f64::NEG_INFINITY, f64::INFINITY].map(|end| Literal::from_f64(dtype, end)),
        DType::Bool | DType::U8 => [0, 255].map(|end| Literal::from_i64(dtype, end)),
        _ => [!greatest, greatest].map(|end| Literal::from_i64(dtype, end)),
    }
}

/// The greatest finite element of a float dtype.
pub fn greatest_finite(dtype: DType) -> f64 {
    Literal::from_bits(dtype, extremes(dtype)[1].bits() - 1).to_f64()
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.place, self.value.as_literal()) {
            (Place::Number, Some(literal)) => write!(f, "{literal}"),
            (Place::Number, None) => write!(f, "<{} number>", self.dtype),
            _ => write!(f, "{}{:?}", self.dtype, hints(&self.shape())),
        }
    }
}
