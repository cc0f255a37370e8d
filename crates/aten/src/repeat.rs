//! Loops over whole tensors, for recurrences and for work that is done in chunks.

use std::array;

use primfuse_ir::{Coordinate, DType, Result, Size, Value, trace};

use crate::shape::Ask;
use crate::tensor::Tensor;

/// Maps the state `count` times. `step` also gets its 0-d number, and has to keep the state's dtypes and shapes.
///
/// A tensor from outside that it uses is stored first, so views are best taken inside.
pub fn repeat<const N: usize>(
    count: &Size,
    state: [Tensor; N],
    step: impl FnOnce(Tensor, [Tensor; N]) -> Result<[Tensor; N]>,
) -> Result<[Tensor; N]> {
    let zero = Tensor::full(0, DType::I64, &[]);
    if count.equals(0) {
        return Ok(state);
    }
    if count.equals(1) {
        return step(zero, state);
    }
    let pack =
        |state: [Tensor; N], number: Tensor| state.into_iter().chain([number]).map(Tensor::value).collect();
    let unpack = |values: &[Value]| array::from_fn(|n| values[n].into());
    let (first, mut outcome): (Vec<Value>, _) = (pack(state, zero), Ok(()));
    let last = trace::repeat_while(
        &first,
        |values| Tensor::from(values[N]).lt(count).value(),
        |values| {
            let number = Tensor::from(values[N]);
            step(number, unpack(values)).map(|next| pack(next, number + 1)).unwrap_or_else(|error| {
                outcome = Err(error);
                values.to_vec()
            })
        },
    );
    outcome.map(|()| unpack(&last))
}

fn by_first_dim(rank: usize) -> Vec<Coordinate> {
    [Coordinate::Operand(1)].into_iter().chain((1..rank).map(Coordinate::Dim)).collect()
}

/// `start, start + 1, ...` along the first dim of the shape.
fn counting(start: Tensor, shape: &[Size]) -> Tensor {
    (Tensor::iota(DType::I64, shape[0].clone()).along(0, shape.len()) + start).expand(shape)
}

impl Tensor {
    /// `count` slices of the first dim, from a 0-d `start` on. Those past the end repeat the last.
    pub fn rows_from(self, start: Tensor, count: impl Into<Size>) -> Tensor {
        let shape = crate::shape::replaced(&self.shape(), 0, count);
        if crate::shape::is_empty(&shape) {
            return Tensor::full(0, self.dtype(), &shape);
        }
        if start.known() == Some(0.0) && !shape[0].exceeds(self.size(0)) {
            return self.slice(0, 0, &shape[0], 1);
        }
        self.gather(&by_first_dim(self.rank()), &[counting(start, &shape)])
    }

    /// The tensor with `rows` in place of its slices from a 0-d `start` on. They have to fit.
    pub fn with_rows(self, start: Tensor, rows: Tensor) -> Tensor {
        if rows.size(0).equals(self.size(0)) {
            return rows.to(self.dtype());
        }
        self.scatter(rows, &by_first_dim(self.rank()), &[counting(start, &rows.shape())], None)
    }
}
