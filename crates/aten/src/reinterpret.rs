//! The same bytes as elements of another dtype, in little-endian order.

use primfuse_ir::{DType, Size};

use crate::shape::replaced;
use crate::tensor::Tensor;

/// The integer dtype of the same width.
pub fn carrier(dtype: DType) -> DType {
    match dtype.bytes() {
        1 => DType::U8,
        2 => DType::I16,
        4 => DType::I32,
        _ => DType::I64,
    }
}

impl Tensor {
    /// If the width changes, so does the last dim, which has to hold whole elements of the new dtype.
    pub fn reinterpreted(self, dtype: DType) -> Tensor {
        let (from, to) = (carrier(self.dtype()), carrier(dtype));
        let bits = if self.dtype() == DType::Bool { self.to(from) } else { self.bitcast(from) };
        let bits = match from.bytes().cmp(&to.bytes()) {
            std::cmp::Ordering::Equal => bits,
            std::cmp::Ordering::Greater => bits.split_into(to),
            std::cmp::Ordering::Less => bits.joined_into(to),
        };
        if dtype == DType::Bool { bits.to(dtype) } else { bits.bitcast(dtype) }
    }

    fn split_into(self, narrow: DType) -> Tensor {
        let (last, width) = (self.rank() - 1, 8 * narrow.bytes() as i64);
        let count = (self.dtype().bytes() / narrow.bytes()) as i64;
        let shifts = (Tensor::iota(DType::I32, count.into()) * width).to(self.dtype());
        (self.unsqueeze(last + 1) >> shifts).to(narrow).reshape(&replaced(
            &self.shape(),
            last,
            self.size(last) * count,
        ))
    }

    fn joined_into(self, wide: DType) -> Tensor {
        let (last, width) = (self.rank() - 1, 8 * self.dtype().bytes() as i64);
        let count = (wide.bytes() / self.dtype().bytes()) as i64;
        let length: Size = self.size(last).floor_div(count);
        let groups = self.reshape(&[&self.shape()[..last], &[length, count.into()]].concat());
        let part = |n: i64| (groups.slice(last + 1, n, 1, 1).to(wide) & ((1 << width) - 1)) << (n * width);
        (1..count).fold(part(0), |all, n| all | part(n)).squeeze(&[last + 1])
    }
}
