//! Python numbers, known at compile time or not.

use std::ops::Deref;

use primfuse_ir::{DType, Literal, Prim, Result, Size, Value, evaluate, trace};

use crate::error::{error, require};
use crate::item::{FromItem, Item};
use crate::shape::Ask;
use crate::tensor::{Place, Tensor, extremes, greatest_finite};

/// A `Scalar` or `float` argument: a 0-d bool, int64 or float64 that takes no part in promotion.
#[derive(Clone, Copy, Debug)]
pub struct Scalar(Tensor);

impl Scalar {
    /// The number in a 0-d tensor.
    pub fn of(tensor: Tensor) -> Self {
        let dtype = match tensor.dtype() {
            DType::Bool => DType::Bool,
            dtype if dtype.is_float() => DType::F64,
            _ => DType::I64,
        };
        Self(number(tensor.value().convert(dtype)))
    }

    /// The integer, if it depends on sizes alone.
    pub fn as_size(self) -> Option<Size> {
        let value = self.value();
        trace::with_graph(|graph| match &graph.producer(value)?.prim {
            Prim::Constant(literal) if literal.dtype() == DType::I64 => Some(literal.to_i64().into()),
            Prim::SizeValue(size) => Some(size.clone()),
            _ => None,
        })
    }

    /// An integer as a size, which is measured if it depends on data.
    pub fn to_size(self) -> Result<Size> {
        self.as_size().map_or_else(|| Size::from_item(Item::Tensor(*self)), Ok)
    }

    /// The number, if it depends on sizes alone. The program then serves no other values of those.
    pub fn specialize(self) -> Option<Literal> {
        specialize(self.value())
    }

    /// Rounds to the dtype, and fails if the number is out of its range, as ATen's `Scalar::to` does.
    pub fn cast(self, dtype: DType) -> Result<Tensor> {
        let [least, greatest] = extremes(dtype).map(Literal::to_i64);
        let fits = match (self.dtype(), dtype) {
            (DType::Bool, _) | (_, DType::Bool | DType::F64) | (DType::I64, DType::I64 | DType::F32) => {
                true.into()
            }
            _ if dtype.is_float() => {
                let magnitude = (self * 1.0).abs();
                !magnitude.gt(greatest_finite(dtype)) | magnitude.is_infinite()
            }
            // A negative integer may wrap around to an unsigned one.
            (DType::I64, DType::U8) => self.ge(-greatest) & self.le(greatest),
            _ => self.ge(least) & self.le(greatest),
        };
        require(fits, || {
            error!(Runtime, "value {} cannot be converted to {dtype} without overflow", self.0)
        })?;
        Ok(self.to(dtype))
    }
}

fn specialize(value: Value) -> Option<Literal> {
    let node = trace::with_graph(|graph| graph.producer(value).cloned())?;
    match node.prim {
        Prim::Constant(literal) => Some(literal),
        Prim::SizeValue(size) => Some(Literal::from_i64(DType::I64, size.specialize())),
        Prim::Elementwise(op) if node.results.len() == 1 => {
            let operands: Vec<Literal> = node.operands.into_iter().map(specialize).collect::<Option<_>>()?;
            Some(evaluate::element(&op, &operands, 0))
        }
        _ => None,
    }
}

impl Deref for Scalar {
    type Target = Tensor;
    fn deref(&self) -> &Tensor {
        &self.0
    }
}

fn number(value: Value) -> Tensor {
    Tensor::new(value, value.dtype(), Place::Number)
}

impl From<Scalar> for Tensor {
    fn from(scalar: Scalar) -> Self {
        scalar.0
    }
}

impl From<f64> for Tensor {
    fn from(value: f64) -> Self {
        number(trace::constant(Literal::from_f64(DType::F64, value), &[]))
    }
}

impl From<i64> for Tensor {
    fn from(value: i64) -> Self {
        Self::from(&Size::from(value))
    }
}

impl From<bool> for Tensor {
    fn from(value: bool) -> Self {
        number(trace::constant(Literal::from_i64(DType::Bool, value.into()), &[]))
    }
}

impl From<&Size> for Tensor {
    fn from(size: &Size) -> Self {
        number(trace::size_value(size, &[]))
    }
}
