use std::fmt;

use half::{bf16, f16};

use crate::DType;

/// One element of a tensor, held as its bits so that NaN and signed zero compare and hash exactly.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Literal {
    dtype: DType,
    bits: u64,
}

/// The float32 that rounds to 16 bits as the value itself would. Its last bit is set if any were lost.
fn rounded_to_odd(value: f64) -> f32 {
    let near = value as f32;
    let towards_zero = near.to_bits() - u32::from(f64::from(near).abs() > value.abs());
    f32::from_bits(towards_zero | u32::from(f64::from(near).abs() != value.abs() && !value.is_nan()))
}

impl Literal {
    /// Keeps as many low bits as the dtype has. Any nonzero byte is a true `Bool`.
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        let bits = bits & (u64::MAX >> (64 - dtype.bits()));
        Self { dtype, bits: if dtype == DType::Bool { u64::from(bits != 0) } else { bits } }
    }

    /// Converts as [`crate::Value::convert`] does from float64.
    pub fn from_f64(dtype: DType, value: f64) -> Self {
        let bits = match dtype {
            DType::Bool => u64::from(value != 0.0),
            DType::F16 => f16::from_f32(rounded_to_odd(value)).to_bits().into(),
            DType::BF16 => bf16::from_f32(rounded_to_odd(value)).to_bits().into(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
            DType::I64 if value.abs() < 2f64.powi(63) => value as i64 as u64,
            DType::I64 => i64::MIN as u64,
            _ if value.abs() < 2f64.powi(31) => value as i32 as u64,
            _ => i32::MIN as u64,
        };
        Self::from_bits(dtype, bits)
    }

    /// Converts as [`crate::Elementwise::Convert`] does from int64.
    pub fn from_i64(dtype: DType, value: i64) -> Self {
        match dtype {
            DType::Bool => Self::from_bits(dtype, u64::from(value != 0)),
            DType::F64 => Self::from_f64(dtype, value as f64),
            DType::F16 | DType::BF16 | DType::F32 => Self::from_f64(dtype, f64::from(value as f32)),
            _ => Self::from_bits(dtype, value as u64),
        }
    }

    pub fn convert(self, dtype: DType) -> Self {
        if self.dtype.is_float() {
            Self::from_f64(dtype, self.to_f64())
        } else {
            Self::from_i64(dtype, self.to_i64())
        }
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The element's bits, zero-extended.
    pub fn bits(self) -> u64 {
        self.bits
    }

    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).to_f64(),
            DType::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F64 => f64::from_bits(self.bits),
            _ => self.to_i64() as f64,
        }
    }

    pub fn to_i64(self) -> i64 {
        match self.dtype {
            DType::Bool | DType::U8 | DType::I64 => self.bits as i64,
            DType::I8 => (self.bits as i8).into(),
            DType::I16 => (self.bits as i16).into(),
            DType::I32 => (self.bits as i32).into(),
            _ => self.convert(DType::I64).to_i64(),
        }
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            DType::Bool => write!(f, "{}", self.bits != 0),
            DType::F64 => write!(f, "{:?}", self.to_f64()),
            DType::F16 | DType::BF16 | DType::F32 => write!(f, "{:?}", self.to_f64() as f32),
            _ => write!(f, "{}", self.to_i64()),
        }
    }
}

impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}: {}", self.dtype)
    }
}
