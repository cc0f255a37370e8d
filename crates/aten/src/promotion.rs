//! PyTorch's type promotion.

use std::cell::Cell;

use primfuse_ir::{DType, Result};

use crate::error::ensure;
use crate::tensor::Tensor;

/// Which common dtypes an operator takes, and what it makes of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promotion {
    Any,
    /// All but bool.
    Numbers,
    /// As `Numbers`, and no operand may be a bool.
    NoBool,
    Floats,
    /// Float32 and float64.
    WideFloats,
    Integers,
    /// Integers and bool.
    Bits,
    /// Integers and bool become the default dtype.
    IntToFloat,
    /// Every dtype becomes bool.
    ToBool,
}

impl Promotion {
    /// The dtype that the operands are converted to.
    pub fn of(self, operands: &[Tensor]) -> Result<DType> {
        let refused = self == Self::NoBool && operands.iter().any(|operand| operand.dtype() == DType::Bool);
        self.apply(if refused { DType::Bool } else { result_type(operands) })
    }

    /// The same for operands of one dtype.
    pub fn apply(self, common: DType) -> Result<DType> {
        let accepted = match self {
            Self::IntToFloat if !common.is_float() => return Ok(default_dtype()),
            Self::ToBool => return Ok(DType::Bool),
            Self::Any | Self::IntToFloat => true,
            Self::Numbers | Self::NoBool => common != DType::Bool,
            Self::Floats => common.is_float(),
            Self::WideFloats => common.is_float() && !common.is_half(),
            Self::Integers => common.is_int(),
            Self::Bits => !common.is_float(),
        };
        ensure!(accepted, NotImplemented, "not implemented for {common}");
        Ok(common)
    }
}

thread_local! {
    static DEFAULT_DTYPE: Cell<DType> = const { Cell::new(DType::F32) };
}

/// That of the graph being decomposed.
pub fn default_dtype() -> DType {
    DEFAULT_DTYPE.get()
}

pub fn set_default_dtype(dtype: DType) -> Result<()> {
    ensure!(dtype.is_float(), Type, "the default dtype must be a float, not {dtype}");
    DEFAULT_DTYPE.set(dtype);
    Ok(())
}

/// The dtype that arithmetic is done in.
pub fn computed(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

/// Bool, integer or float.
fn category(dtype: DType) -> u8 {
    u8::from(dtype != DType::Bool) + u8::from(dtype.is_float())
}

/// Whether a result may be stored in a tensor of another dtype.
pub fn can_cast(from: DType, to: DType) -> bool {
    category(from) <= category(to)
}

fn promote_types(a: DType, b: DType) -> DType {
    match (a.min(b), a.max(b)) {
        (DType::U8, DType::I8) => DType::I16,
        (DType::F16, DType::BF16) => DType::F32,
        (_, wider) => wider,
    }
}

/// The dtype that a number has as a tensor of its own.
pub fn natural_dtype(tensor: Tensor) -> DType {
    if tensor.is_number() && tensor.dtype().is_float() { default_dtype() } else { tensor.dtype() }
}

/// Operands of a lower priority only count if they are of a higher category.
fn by_priority(operands: &[Tensor], priority: impl Fn(Tensor) -> usize) -> DType {
    let mut levels = [DType::Bool; 3];
    for &operand in operands {
        let level = &mut levels[priority(operand)];
        *level = promote_types(*level, natural_dtype(operand));
    }
    levels.into_iter().fold(DType::Bool, |low, high| if can_cast(low, high) { high } else { low })
}

/// `torch.result_type`: tensors with dims come before 0-d ones, and those before numbers.
pub fn result_type(operands: &[Tensor]) -> DType {
    by_priority(operands, |operand| usize::from(!operand.is_number()) + usize::from(operand.rank() > 0))
}

/// The dtype of a step inside an operator, where rank does not matter and numbers keep their precision.
pub fn intermediate_dtype(operands: &[Tensor]) -> DType {
    if operands.iter().all(|operand| operand.is_number()) {
        return operands.iter().map(|operand| operand.dtype()).fold(DType::Bool, promote_types);
    }
    by_priority(operands, |operand| usize::from(!operand.is_number()))
}
