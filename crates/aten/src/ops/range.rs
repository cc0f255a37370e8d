//! Vectors of evenly spaced numbers.

use super::factory::full;
use super::prelude::*;

#[aten(arange)]
fn arange_to(end: Scalar, options: Options) -> Result<Tensor> {
    arange(Scalar::of(0.into()), end, Scalar::of(1.into()), options)
}

#[aten(arange.start, arange.start_step)]
fn arange(start: Scalar, end: Scalar, #[default(1)] step: Scalar, options: Options) -> Result<Tensor> {
    let bounds = [start, end, step];
    let whole = bounds.iter().all(|bound| !bound.dtype().is_float());
    let dtype = Promotion::Numbers.apply(options.dtype.unwrap_or(if whole {
        DType::I64
    } else {
        default_dtype()
    }))?;
    let iota = Tensor::iota(DType::I64, range_length(bounds)?);
    // Eager steps in the dtype that it would sum in.
    let stepped = match dtype {
        DType::F16 | DType::BF16 => DType::F32,
        DType::F32 | DType::F64 => DType::F64,
        _ => DType::I64,
    };
    Ok((iota.to(stepped) * step.to(stepped) + start.to(stepped)).to(dtype))
}

fn range_length([start, end, step]: [Scalar; 3]) -> Result<Size> {
    let backward = || error!(Runtime, "the step must be nonzero and lead from start to end");
    if [start, end, step].iter().all(|bound| bound.dtype() == DType::I64) {
        let (distance, step) = (end.to_size()? - start.to_size()?, step.to_size()?);
        let (distance, step) = if step.less(0) { (-&distance, -&step) } else { (distance, step) };
        return if step.equals(0) || distance.less(0) {
            Err(backward())
        } else {
            Ok(distance.ceil_div(step))
        };
    }
    let steps = (end * 1.0 - start) / step;
    require(step.not_equal(0) & steps.ge(0), backward)?;
    require(steps.lt(2f64.powi(63)), || error!(Runtime, "the range is too long"))?;
    Ok(Scalar::of(steps.ceil().to(DType::I64)).to_size()?.maximum(0))
}

/// `steps` points from `start` to `end`. Each half counts from its own end, so that both ends are exact.
fn from_both_ends([start, end]: [Tensor; 2], step: Tensor, steps: &Size) -> Tensor {
    let number = Tensor::iota(index_dtype(steps), steps.clone());
    let is_early = number.lt(&steps.floor_div(2));
    let (origin, count) =
        (is_early.select(start, end), is_early.select(number, number - &(steps - 1)).to(step.dtype()));
    step.fma(count, origin)
}

fn check_ends(ends: [Tensor; 2], steps: &Size) -> Result<[Scalar; 2]> {
    ensure!(!steps.less(0), Runtime, "the number of steps must not be negative");
    ensure!(ends.iter().all(|end| end.rank() == 0), Runtime, "start and end must be numbers or 0-d tensors");
    Ok(ends.map(Scalar::of))
}

#[aten(linspace, linspace.Tensor_Tensor, linspace.Tensor_Scalar, linspace.Scalar_Tensor)]
pub fn linspace(start: Tensor, end: Tensor, steps: Size, options: Options) -> Result<Tensor> {
    let ([start, end], dtype) = (check_ends([start, end], &steps)?, options.dtype.unwrap_or(default_dtype()));
    if steps.less(2) {
        return full(vec![steps], start, Options { dtype: Some(dtype) });
    }
    let stepped = if Promotion::Numbers.apply(dtype)?.is_float() { computed(dtype) } else { DType::F64 };
    let (start, end) = (start.cast(dtype)?.to(stepped), end.cast(dtype)?.to(stepped));
    Ok(from_both_ends([start, end], (end - start) / &(&steps - 1), &steps).to(dtype))
}

#[aten(logspace, logspace.Tensor_Tensor, logspace.Tensor_Scalar, logspace.Scalar_Tensor)]
fn logspace(
    start: Tensor,
    end: Tensor,
    steps: Size,
    #[default(10.0)] base: Scalar,
    options: Options,
) -> Result<Tensor> {
    let ([start, end], dtype) = (check_ends([start, end], &steps)?, options.dtype.unwrap_or(default_dtype()));
    let base = base.to(DType::F64);
    if steps.less(2) {
        let only = if steps.equals(0) { 0.into() } else { base.pow(start) };
        return full(vec![steps], Scalar::of(only), Options { dtype: Some(dtype) });
    }
    let (start, end) = (start.cast(Promotion::Numbers.apply(dtype)?)?, end.cast(dtype)?);
    // C subtracts narrow integers as ints.
    let subtracted = if dtype.is_float() { dtype } else { dtype.max(DType::I32) };
    let step = (end.to(subtracted) - start.to(subtracted)).rounded().to(DType::F64) / &(&steps - 1);
    Ok(base.pow(from_both_ends([start, end].map(|end| end.to(DType::F64)), step, &steps)).to(dtype))
}
