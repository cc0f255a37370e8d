//! New tensors. Those that eager leaves uninitialised hold zeros.

use super::prelude::*;
use super::view::as_strided;
use crate::promotion::natural_dtype;

/// A tensor to be made, before it has elements.
pub struct Blank {
    pub shape: Vec<Size>,
    pub dtype: DType,
    strides: Vec<Size>,
}

impl Blank {
    pub fn new(
        shape: Vec<Size>,
        options: Options,
        default: DType,
        format: Option<MemoryFormat>,
    ) -> Result<Self> {
        check_extents(&shape)?;
        let strides = format.unwrap_or(MemoryFormat::Contiguous).strides(&shape)?;
        Ok(Self { shape, dtype: options.dtype.unwrap_or(default), strides })
    }

    pub fn like(x: Tensor, options: Options, format: Option<MemoryFormat>) -> Result<Self> {
        Ok(Self {
            shape: x.shape(),
            dtype: options.dtype.unwrap_or(x.dtype()),
            strides: x.layout().copied(format)?,
        })
    }

    pub fn holding(self, elements: impl Into<Tensor>) -> Tensor {
        Tensor::full(elements, self.dtype, &self.shape).with_strides(self.strides)
    }

    fn filled(self, value: Scalar) -> Result<Tensor> {
        // Eager writes a single 16-bit float without checking its range.
        let unchecked = self.dtype.is_half() && self.shape.iter().all(|extent| extent.equals(1));
        let value = if unchecked { *value } else { value.cast(self.dtype)? };
        Ok(self.holding(value))
    }
}

#[aten]
pub fn full(size: Vec<Size>, fill_value: Scalar, options: Options) -> Result<Tensor> {
    Blank::new(size, options, natural_dtype(*fill_value), None)?.filled(fill_value)
}

#[aten]
fn full_like(
    x: Tensor,
    fill_value: Scalar,
    options: Options,
    memory_format: Option<MemoryFormat>,
) -> Result<Tensor> {
    Blank::like(x, options, memory_format)?.filled(fill_value)
}

#[aten]
fn new_full(x: Tensor, size: Vec<Size>, fill_value: Scalar, options: Options) -> Result<Tensor> {
    Blank::new(size, options, x.dtype(), None)?.filled(fill_value)
}

#[aten]
fn scalar_tensor(s: Scalar, options: Options) -> Result<Tensor> {
    Blank::new(Vec::new(), options, default_dtype(), None)?.filled(s)
}

#[aten(zeros, _efficientzerotensor, empty.memory_format)]
fn zeros(size: Vec<Size>, options: Options, memory_format: Option<MemoryFormat>) -> Result<Tensor> {
    Ok(Blank::new(size, options, default_dtype(), memory_format)?.holding(0))
}

#[aten(zeros_like, empty_like)]
fn zeros_like(x: Tensor, options: Options, memory_format: Option<MemoryFormat>) -> Result<Tensor> {
    Ok(Blank::like(x, options, memory_format)?.holding(0))
}

#[aten(new_zeros, new_empty)]
fn new_zeros(x: Tensor, size: Vec<Size>, options: Options) -> Result<Tensor> {
    Ok(Blank::new(size, options, x.dtype(), None)?.holding(0))
}

#[aten]
fn ones(size: Vec<Size>, options: Options) -> Result<Tensor> {
    Ok(Blank::new(size, options, default_dtype(), None)?.holding(1))
}

#[aten]
fn ones_like(x: Tensor, options: Options, memory_format: Option<MemoryFormat>) -> Result<Tensor> {
    Ok(Blank::like(x, options, memory_format)?.holding(1))
}

#[aten]
fn new_ones(x: Tensor, size: Vec<Size>, options: Options) -> Result<Tensor> {
    Ok(Blank::new(size, options, x.dtype(), None)?.holding(1))
}

#[aten]
fn empty_strided(size: Vec<Size>, stride: Vec<Size>, options: Options) -> Result<Tensor> {
    check_extents(&size)?;
    let valid = size.len() == stride.len() && !stride.iter().any(|stride| stride.less(0));
    ensure!(valid, Runtime, "there must be a stride for each dim, and no negative one");
    let (layout, dtype) = (Layout::new(size, stride), options.dtype.unwrap_or(default_dtype()));
    if layout.is_dense() {
        return Ok(Tensor::full(0, dtype, &layout.shape).with_strides(layout.strides));
    }
    as_strided(Tensor::full(0, dtype, &[layout.span()]).contiguous(), layout.shape, layout.strides, None)
}

#[aten]
fn new_empty_strided(x: Tensor, size: Vec<Size>, stride: Vec<Size>, options: Options) -> Result<Tensor> {
    empty_strided(size, stride, Options { dtype: options.dtype.or(Some(x.dtype())) })
}

#[aten]
fn empty_permuted(size: Vec<Size>, physical_layout: Vec<i64>, options: Options) -> Result<Tensor> {
    let named = |dim| physical_layout.contains(&(dim as i64));
    ensure!(
        physical_layout.len() == size.len() && (0..size.len()).all(named),
        Runtime,
        "the layout must name each dim once"
    );
    let strides = crate::layout::dense(&size, physical_layout.iter().rev().map(|&dim| dim as usize));
    empty_strided(size, strides, options)
}

#[aten(fill.Scalar, fill_.Scalar)]
fn fill(x: Tensor, value: Scalar) -> Result<Tensor> {
    full_like(x, value, Options { dtype: None }, None)
}

#[aten(fill.Tensor, fill_.Tensor)]
fn fill_tensor(x: Tensor, value: Tensor) -> Result<Tensor> {
    ensure!(value.rank() == 0, Runtime, "the value must be a 0-d tensor");
    Ok(Tensor::full(value, x.dtype(), &x.shape()).like(x))
}

#[aten(zero, zero_)]
fn zero(x: Tensor) -> Tensor {
    Tensor::full(0, x.dtype(), &x.shape()).like(x)
}
