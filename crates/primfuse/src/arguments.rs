//! The arguments of one call, with their metadata flattened into a key that is cheap to compare.

use std::ops::Range;

use primfuse_aten::Site;
use primfuse_ir::DType;

/// A tensor's dtype, sizes and strides. Strides count elements and are not negative.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub dtype: DType,
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
}

// The first word of an argument's metadata. A tensor's is its dtype's position in `DType::ALL`.
const INT: i64 = -1;
const FLOAT: i64 = -2;
const BOOL: i64 = -3;
const MEASURED: i64 = -4;

/// A function's arguments, added in order.
#[derive(Clone, Debug, Default)]
pub struct Arguments {
    /// For each argument a tag, then an integer's value, or a tensor's rank, sizes and strides.
    pub(crate) key: Vec<i64>,
    /// For each argument but the integers, as in a program's parameters.
    pub(crate) parameters: Vec<Parameter>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Parameter {
    Tensor(*mut u8),
    Float(f64),
    Bool(bool),
}

/// Where one argument's metadata lies in a key.
#[derive(Clone, Debug)]
pub(crate) enum Field {
    Tensor { dtype: DType, shape: Range<usize>, strides: Range<usize> },
    Int(usize),
    Measured(Site, usize),
    Float,
    Bool,
}

impl Arguments {
    pub fn with_capacity(count: usize) -> Self {
        Self { key: Vec::with_capacity(8 * count), parameters: Vec::with_capacity(count) }
    }

    /// Adds the tensor whose first element is at `data`.
    pub fn tensor(&mut self, dtype: DType, shape: &[i64], strides: &[i64], data: *mut u8) {
        assert_eq!(shape.len(), strides.len(), "a tensor has one stride for each size");
        self.key.extend([dtype as i64, shape.len() as i64]);
        self.key.extend(shape.iter().chain(strides));
        self.parameters.push(Parameter::Tensor(data));
    }

    pub(crate) fn of_layout(&mut self, layout: &Layout, data: *mut u8) {
        self.tensor(layout.dtype, &layout.shape, &layout.strides, data);
    }

    pub fn int(&mut self, value: i64) {
        self.key.extend([INT, value]);
    }

    /// Adds the first output of a call that [`crate::Prepared::measures`]. The others are added after it.
    pub fn measured(&mut self, site: Site, value: i64) {
        self.key.extend([MEASURED, site.0, value]);
    }

    pub fn float(&mut self, value: f64) {
        self.key.push(FLOAT);
        self.parameters.push(Parameter::Float(value));
    }

    pub fn bool(&mut self, value: bool) {
        self.key.push(BOOL);
        self.parameters.push(Parameter::Bool(value));
    }

    /// Whether the memory of a footprint that is written meets that of any other.
    pub(crate) fn overlap(&self, footprints: &[Footprint]) -> bool {
        let spans = footprints.iter().filter_map(|footprint| match self.parameters[footprint.parameter] {
            Parameter::Tensor(data) => Some((data.addr(), data.addr() + footprint.bytes, footprint.written)),
            Parameter::Float(_) | Parameter::Bool(_) => None,
        });
        let mut spans: Vec<_> = spans.collect();
        spans.sort_unstable();
        let (mut last_end, mut last_written_end) = (0, 0);
        spans.into_iter().any(|(start, end, written)| {
            let meets = start < if written { last_end } else { last_written_end };
            last_end = last_end.max(end);
            if written {
                last_written_end = last_written_end.max(end);
            }
            meets
        })
    }
}

/// The memory from a nonempty parameter's first element to its last.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Footprint {
    pub parameter: usize,
    pub bytes: usize,
    pub written: bool,
}

impl Layout {
    pub(crate) fn span(&self) -> usize {
        span(self.dtype, &self.shape, &self.strides)
    }
}

/// The number of bytes from a tensor's first element to the end of its last.
pub fn span(dtype: DType, shape: &[i64], strides: &[i64]) -> usize {
    if shape.contains(&0) {
        return 0;
    }
    let last: i64 = shape.iter().zip(strides).map(|(size, stride)| (size - 1) * stride).sum();
    (last as usize + 1) * dtype.bytes()
}

pub(crate) fn fields(key: &[i64]) -> impl Iterator<Item = Field> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let (field, end) = match *key.get(position)? {
            INT => (Field::Int(position + 1), position + 2),
            MEASURED => (Field::Measured(Site(key[position + 1]), position + 2), position + 3),
            FLOAT => (Field::Float, position + 1),
            BOOL => (Field::Bool, position + 1),
            dtype => {
                let (start, rank) = (position + 2, key[position + 1] as usize);
                let (middle, end) = (start + rank, start + 2 * rank);
                let dtype = DType::ALL[dtype as usize];
                (Field::Tensor { dtype, shape: start..middle, strides: middle..end }, end)
            }
        };
        position = end;
        Some(field)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overlap(spans: &[(usize, usize, bool)]) -> bool {
        let mut arguments = Arguments::default();
        let mut footprints = Vec::new();
        for (parameter, &(start, bytes, written)) in spans.iter().enumerate() {
            arguments.tensor(DType::U8, &[bytes as i64], &[1], std::ptr::without_provenance_mut(start));
            footprints.push(Footprint { parameter, bytes, written });
        }
        arguments.overlap(&footprints)
    }

    #[test]
    fn only_written_memory_overlaps() {
        assert!(!overlap(&[(100, 10, true), (110, 10, false), (90, 10, true)]));
        assert!(!overlap(&[(100, 10, false), (100, 10, false), (200, 10, true)]));
        assert!(overlap(&[(100, 10, true), (109, 10, false)]));
        assert!(overlap(&[(150, 1, true), (110, 5, false), (100, 90, false)]));
        assert!(overlap(&[(100, 10, true), (100, 10, true)]));
    }
}
