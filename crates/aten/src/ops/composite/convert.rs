//! Conversions, which give the tensor itself if it already is as asked.

use super::prelude::*;

#[aten(aliases)]
fn contiguous(x: Tensor, #[default("contiguous_format")] memory_format: MemoryFormat) -> Result<Tensor> {
    if x.layout().is_in(memory_format) { Ok(x) } else { x.in_format(memory_format) }
}

#[aten(to.dtype, aliases)]
pub fn to(
    x: Tensor,
    dtype: DType,
    #[default(false)] _non_blocking: bool,
    #[default(false)] copy: bool,
    memory_format: Option<MemoryFormat>,
) -> Result<Tensor> {
    let suits = |format| format == MemoryFormat::Preserve || format == x.layout().suggested_format();
    if dtype == x.dtype() && !copy && memory_format.is_none_or(suits) {
        return Ok(x);
    }
    Ok(x.to(dtype).rounded().with_strides(x.layout().copied(memory_format)?))
}

/// The tensor in the dtype, if one is given.
pub fn converted(x: Tensor, dtype: impl Into<Option<DType>>) -> Result<Tensor> {
    to(x, dtype.into().unwrap_or(x.dtype()), false, false, None)
}

#[aten(to.dtype_layout, aliases)]
fn to_options(
    x: Tensor,
    options: Options,
    #[default(false)] non_blocking: bool,
    #[default(false)] copy: bool,
    memory_format: Option<MemoryFormat>,
) -> Result<Tensor> {
    to(x, options.dtype.unwrap_or(x.dtype()), non_blocking, copy, memory_format)
}

#[aten(to.device, aliases)]
fn to_device(
    x: Tensor,
    device: String,
    dtype: DType,
    #[default(false)] non_blocking: bool,
    #[default(false)] copy: bool,
    memory_format: Option<MemoryFormat>,
) -> Result<Tensor> {
    ensure!(device == "cpu", Unsupported, "primfuse makes no {device} tensors");
    to(x, dtype, non_blocking, copy, memory_format)
}

#[aten(to.other, type_as, aliases)]
fn type_as(
    x: Tensor,
    other: Tensor,
    #[default(false)] non_blocking: bool,
    #[default(false)] copy: bool,
    memory_format: Option<MemoryFormat>,
) -> Result<Tensor> {
    to(x, other.dtype(), non_blocking, copy, memory_format)
}

#[aten]
fn item(x: Tensor) -> Result<Scalar> {
    Ok(call_for!(_, _local_scalar_dense(x)))
}

#[aten]
fn is_nonzero(x: Tensor) -> Result<Scalar> {
    Ok(Scalar::of(item(x)?.not_equal(0)))
}
