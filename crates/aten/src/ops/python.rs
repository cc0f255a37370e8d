//! Python's own numbers and lists. Integers that depend on sizes alone stay sizes.

use super::arithmetic;
use super::prelude::*;
use crate::item::{FromItem, Item};
use crate::operator::Overload;

#[aten("operator.getitem", aliases)]
fn getitem(mut a: Vec<Item>, b: i64) -> Result<Item> {
    let length = a.len() as i64;
    ensure!((-length..length).contains(&b), Index, "list index out of range");
    Ok(a.swap_remove(b.rem_euclid(length) as usize))
}

#[aten(sym_size.int)]
fn sym_size(x: Tensor, dim: i64) -> Result<Size> {
    ensure!(x.rank() > 0, Index, "a 0-d tensor has no dims");
    Ok(x.size(x.dim(dim)?))
}

#[aten(sym_stride.int)]
fn sym_stride(x: Tensor, dim: i64) -> Result<Size> {
    ensure!(x.rank() > 0, Index, "a 0-d tensor has no dims");
    Ok(x.layout().strides.swap_remove(x.dim(dim)?))
}

#[aten]
fn sym_numel(x: Tensor) -> Size {
    x.numel()
}

#[aten]
fn sym_storage_offset(x: Tensor) -> Size {
    x.storage_offset()
}

#[aten]
fn sym_is_contiguous(x: Tensor, #[default("contiguous_format")] memory_format: MemoryFormat) -> bool {
    x.layout().is_in(memory_format)
}

#[aten]
fn _local_scalar_dense(x: Tensor) -> Result<Scalar> {
    ensure!(x.numel().equals(1), Runtime, "a tensor with {} elements is not a number", x.numel().hint());
    Ok(Scalar::of(x.reshape(&[])))
}

/// Applies whichever form fits. Bools count as integers.
fn combine(
    [a, b]: [Scalar; 2],
    on_sizes: impl FnOnce(Size, Size) -> Size,
    on_numbers: impl FnOnce(Tensor, Tensor) -> Result<Tensor>,
) -> Result<Scalar> {
    let dtype = a.dtype().max(b.dtype()).max(DType::I64);
    Ok(Scalar::of(match (a.as_size(), b.as_size()) {
        (Some(a), Some(b)) => (&on_sizes(a, b)).into(),
        _ => on_numbers(a.to(dtype), b.to(dtype))?,
    }))
}

#[aten("operator.add")]
fn add(a: Scalar, b: Scalar) -> Result<Scalar> {
    combine([a, b], |a, b| a + b, |a, b| Ok(a + b))
}

#[aten("operator.sub")]
fn sub(a: Scalar, b: Scalar) -> Result<Scalar> {
    combine([a, b], |a, b| a - b, |a, b| Ok(a - b))
}

#[aten("operator.mul")]
fn mul(a: Scalar, b: Scalar) -> Result<Scalar> {
    combine([a, b], |a, b| a * b, |a, b| Ok(a * b))
}

#[aten("operator.neg")]
fn neg(a: Scalar) -> Result<Scalar> {
    mul(a, Scalar::of((-1).into()))
}

#[aten("operator.pos")]
fn pos(a: Scalar) -> Result<Scalar> {
    mul(a, Scalar::of(1.into()))
}

#[aten("operator.abs")]
fn abs(a: Scalar) -> Result<Scalar> {
    combine([a, a], |a, _| a.maximum(-&a), |a, _| Ok(a.abs()))
}

#[aten("torch.sym_sum")]
fn sym_sum(args: Vec<Scalar>) -> Result<Scalar> {
    args.into_iter().try_fold(Scalar::of(0.into()), add)
}

#[aten("torch.sym_max")]
fn sym_max(a: Scalar, b: Scalar) -> Result<Scalar> {
    combine([a, b], |a, b| a.maximum(b), |a, b| Ok(b.gt(a).select(b, a)))
}

#[aten("torch.sym_min")]
fn sym_min(a: Scalar, b: Scalar) -> Result<Scalar> {
    combine([a, b], |a, b| a.minimum(b), |a, b| Ok(b.lt(a).select(b, a)))
}

fn nonzero(divisor: Scalar) -> Result<Scalar> {
    require(*ne(divisor, Scalar::of(0.into())), || error!(Runtime, "ZeroDivisionError")).map(|()| divisor)
}

#[aten("operator.truediv")]
fn truediv(a: Scalar, b: Scalar) -> Result<Scalar> {
    Ok(Scalar::of(a * 1.0 / nonzero(b)?))
}

#[aten("operator.floordiv")]
fn floordiv(a: Scalar, b: Scalar) -> Result<Scalar> {
    combine([a, nonzero(b)?], |a, b| a.floor_div(b), arithmetic::floor_divide)
}

#[aten("operator.mod")]
fn modulo(a: Scalar, b: Scalar) -> Result<Scalar> {
    combine([a, nonzero(b)?], |a, b| a.modulo(b), arithmetic::remainder)
}

#[aten("operator.pow")]
fn pow(a: Scalar, b: Scalar) -> Result<Scalar> {
    if a.dtype().is_float() || b.dtype().is_float() {
        return Ok(Scalar::of((a * 1.0).pow(b)));
    }
    match b.to_size()?.specialize() {
        ..0 => Ok(Scalar::of((nonzero(a)? * 1.0).pow(b))),
        exponent @ 0..64 => (0..exponent).try_fold(Scalar::of(1.into()), |power, _| mul(power, a)),
        _ => bail!(Unsupported, "the result may not fit in int64"),
    }
}

macro_rules! comparisons {
    ($($name:literal $function:ident $method:ident |$a:ident, $b:ident| $on_sizes:expr),*) => {$(
        #[aten($name)]
        fn $function($a: Scalar, $b: Scalar) -> Scalar {
            Scalar::of(match ($a.as_size(), $b.as_size()) {
                (Some($a), Some($b)) => $on_sizes.into(),
                _ => $a.$method($b),
            })
        }
    )*};
}
comparisons!(
    "operator.eq" eq equal |a, b| a.equals(b),
    "operator.ne" ne not_equal |a, b| (!a.equals(b)),
    "operator.lt" lt lt |a, b| a.less(b),
    "operator.le" le le |a, b| (!a.exceeds(b)),
    "operator.gt" gt gt |a, b| a.exceeds(b),
    "operator.ge" ge ge |a, b| (!a.less(b))
);

#[aten("operator.and_")]
fn and(a: Scalar, b: Scalar) -> Result<Scalar> {
    Promotion::Bits.apply(a.dtype().max(b.dtype())).map(|_| Scalar::of(a & b))
}

#[aten("operator.or_")]
fn or(a: Scalar, b: Scalar) -> Result<Scalar> {
    Promotion::Bits.apply(a.dtype().max(b.dtype())).map(|_| Scalar::of(a | b))
}

#[aten("operator.xor")]
fn xor(a: Scalar, b: Scalar) -> Result<Scalar> {
    Promotion::Bits.apply(a.dtype().max(b.dtype())).map(|_| Scalar::of(a ^ b))
}

fn power_of_two(count: i64) -> Result<Scalar> {
    ensure!(count >= 0, Value, "negative shift count");
    ensure!(count < 63, Unsupported, "the result may not fit in int64");
    Ok(Scalar::of((1 << count).into()))
}

#[aten("operator.lshift")]
fn lshift(a: Scalar, b: i64) -> Result<Scalar> {
    mul(a, power_of_two(b)?)
}

#[aten("operator.rshift")]
fn rshift(a: Scalar, b: i64) -> Result<Scalar> {
    floordiv(a, power_of_two(b)?)
}

#[aten("torch.sym_not")]
fn sym_not(a: Scalar) -> Scalar {
    eq(a, Scalar::of(0.into()))
}

#[aten("torch.sym_ite")]
fn sym_ite(b: Scalar, t: Scalar, f: Scalar) -> Scalar {
    Scalar::of(b.select(t, f))
}

#[aten("torch.sym_float")]
fn sym_float(a: Scalar) -> Scalar {
    Scalar::of(a * 1.0)
}

/// The ATen operator on a float64. Python raises where that gives a NaN or an infinity of its own.
fn real_function(operator: &str, a: Scalar) -> Result<Scalar> {
    let overload = Overload::find(operator).ok_or_else(|| error!(Unsupported, "no decomposition"))?;
    let result = Scalar::from_item(overload.call(vec![Item::Tensor(a.to(DType::F64))], Vec::new())?)?;
    let given = a * 1.0;
    let is_defined = (given.is_nan() | !result.is_nan()) & (given.is_infinite() | !result.is_infinite());
    require(is_defined, || error!(Value, "math domain error")).map(|()| result)
}

macro_rules! real_functions {
    ($($function:ident $math:literal $torch:literal),*) => {$(
        #[aten($math, $torch)]
        fn $function(a: Scalar) -> Result<Scalar> {
            real_function(concat!("aten.", stringify!($function), ".default"), a)
        }
    )*};
}
real_functions!(
    sqrt "math.sqrt" "torch._sym_sqrt", log2 "math.log2" "torch._sym_log2",
    sin "math.sin" "torch._sym_sin", cos "math.cos" "torch._sym_cos", tan "math.tan" "torch._sym_tan",
    asin "math.asin" "torch._sym_asin", acos "math.acos" "torch._sym_acos", atan "math.atan" "torch._sym_atan",
    sinh "math.sinh" "torch._sym_sinh", cosh "math.cosh" "torch._sym_cosh", tanh "math.tanh" "torch._sym_tanh"
);

fn to_int(a: Scalar, rounding: fn(Tensor) -> Tensor) -> Result<Scalar> {
    if !a.dtype().is_float() {
        return Ok(Scalar::of(a.to(DType::I64)));
    }
    require(a.abs().lt(2f64.powi(63)), || error!(Value, "cannot convert the float to an int64"))?;
    Ok(Scalar::of(rounding(*a).to(DType::I64)))
}

#[aten("math.floor")]
fn floor(a: Scalar) -> Result<Scalar> {
    to_int(a, Tensor::floor)
}

#[aten("math.ceil")]
fn ceil(a: Scalar) -> Result<Scalar> {
    to_int(a, Tensor::ceil)
}

#[aten("builtins.round")]
fn round(number: Scalar, ndigits: Option<i64>) -> Result<Scalar> {
    ensure!(ndigits.is_none(), Unsupported, "Python rounds to digits in decimal");
    to_int(number, Tensor::round)
}

#[aten("math.trunc", "torch.sym_int")]
fn trunc(a: Scalar) -> Result<Scalar> {
    to_int(a, Tensor::trunc)
}
