//! Uniformly random integers.

use primfuse_ir::{Literal, Value};

use super::factory::Blank;
use super::prelude::*;
use super::representation::{neighbour, precision};
use crate::randomness::{Generator, draw, joined};
use crate::tensor::{extremes, greatest_finite};

/// The high half of the product of two int32s or int64s, taken as unsigned.
fn high_product(a: Value, b: Value) -> Value {
    if a.dtype() == DType::I32 {
        return a.mul_high(b);
    }
    let halves = |word: Value| [word.shr_logical(32), word & 0xffff_ffff];
    let ([a_high, a_low], [b_high, b_low]) = (halves(a), halves(b));
    let middle = halves(a_high * b_low + halves(a_low * b_low)[0]);
    a_high * b_high + middle[0] + halves(a_low * b_high + middle[1])[0]
}

/// `floor(count * 0.high low)`, all unsigned. With twice the bits of `count`, the fraction leaves no bias to
/// speak of.
fn below(count: Tensor, high: Tensor, low: Tensor) -> Tensor {
    let [count, high, low] = [count.to(high.dtype()).expand(&high.shape()), high, low].map(Tensor::value);
    let sign = extremes(high.dtype())[0].to_i64();
    let carry = ((high * count + high_product(low, count)) ^ sign).lt((high * count) ^ sign);
    (high_product(high, count) + carry.convert(high.dtype())).into()
}

/// A bound, and whether it is known to be below 2^30 in magnitude.
#[derive(Clone, Copy)]
struct Bound {
    value: Tensor,
    is_small: bool,
}

impl From<Size> for Bound {
    fn from(size: Size) -> Self {
        let is_small = match size.as_const() {
            Some(known) => known.unsigned_abs() < 1 << 30,
            None => size.exceeds(-(1 << 30)) && size.less(1 << 30),
        };
        Self { value: (&size).into(), is_small }
    }
}

/// Moves the ends of a range inward, as eager does, so that no integer in it rounds to a float outside.
fn representable(first: Tensor, last: Tensor, dtype: DType) -> [Tensor; 2] {
    let ([low, high], whole) =
        ([first, last].map(|end| end.to(dtype).rounded()), |end: Tensor| end.to(DType::I64));
    let outside = whole(high).gt(last) | high.ge(2f64.powi(63));
    [
        whole(low).lt(first).select(whole(neighbour(low, true.into())), first),
        outside.select(whole(neighbour(high, false.into())) - 1, last),
    ]
}

/// Uniform from `first` to `last`, both included.
fn integers(shape: &[Size], dtype: DType, first: Tensor, last: Tensor, are_small: bool) -> Result<Tensor> {
    let fits = if dtype.is_float() {
        (first * 1.0).ge(-greatest_finite(dtype)) & (last * 1.0).le(greatest_finite(dtype))
    } else {
        let [least, greatest] = extremes(dtype).map(Literal::to_i64);
        first.ge(least) & last.le(greatest)
    };
    require(fits, || error!(Runtime, "the range is out of bounds for {dtype}"))?;
    let [first, last] = if dtype.is_float() { representable(first, last, dtype) } else { [first, last] };
    require(first.le(last), || error!(Runtime, "the range holds no {dtype}"))?;
    // Only the count of all int64s wraps around to 0, and that is known at compile time.
    let count = last - first + 1;
    let offset = if are_small {
        draw(shape, |[a, b, c, d]| [below(count, a, b), below(count, c, d)])
    } else if (count & (count - 1)).known() == Some(0.0) {
        draw(shape, |[a, b, c, d]| [joined(a, b), joined(c, d)]) & (count - 1)
    } else {
        draw(shape, |[a, b, c, d]| [below(count, joined(a, b), joined(c, d))])
    };
    Ok((offset + first).to(dtype))
}

/// Uniform in [low, high).
fn between(blank: Blank, low: impl Into<Bound>, high: impl Into<Bound>) -> Result<Tensor> {
    let (low, high) = (low.into(), high.into());
    require(low.value.lt(high.value), || error!(Runtime, "the lower bound must be less than the upper one"))?;
    let sample =
        integers(&blank.shape, blank.dtype, low.value, high.value - 1, low.is_small && high.is_small)?;
    Ok(blank.holding(sample))
}

#[aten(randint.low, randint.low_generator)]
fn randint_low(
    low: Size,
    high: Size,
    size: Vec<Size>,
    _generator: Generator,
    #[default(DType::I64)] options: Options,
) -> Result<Tensor> {
    between(Blank::new(size, options, default_dtype(), None)?, low, high)
}

#[aten(randint, randint.generator)]
fn randint(
    high: Size,
    size: Vec<Size>,
    generator: Generator,
    #[default(DType::I64)] options: Options,
) -> Result<Tensor> {
    randint_low(Size::ZERO, high, size, generator, options)
}

#[aten(randint_like.low_dtype, randint_like.low_generator_dtype)]
fn randint_like_low(
    x: Tensor,
    low: Size,
    high: Size,
    _generator: Generator,
    options: Options,
    memory_format: Option<MemoryFormat>,
) -> Result<Tensor> {
    between(Blank::like(x, options, memory_format)?, low, high)
}

#[aten(randint_like, randint_like.generator)]
fn randint_like(
    x: Tensor,
    high: Size,
    generator: Generator,
    options: Options,
    memory_format: Option<MemoryFormat>,
) -> Result<Tensor> {
    randint_like_low(x, Size::ZERO, high, generator, options, memory_format)
}

#[aten(randint_like.Tensor, randint_like.Tensor_generator)]
fn randint_like_tensor(
    x: Tensor,
    high: Tensor,
    _generator: Generator,
    options: Options,
    memory_format: Option<MemoryFormat>,
) -> Result<Tensor> {
    ensure!(high.rank() == 0, Runtime, "high must be a 0-d tensor");
    let high = Bound { value: Scalar::of(high).cast(DType::I64)?, is_small: false };
    between(Blank::like(x, options, memory_format)?, Size::ZERO, high)
}

/// Without `to`, it goes as far as the dtype holds every integer, or over all int64s if it starts at the
/// first.
#[aten(random.from, random_.from)]
fn random_from(x: Tensor, from: i64, to: Option<Size>, _generator: Generator) -> Result<Tensor> {
    let (blank, dtype) = (Blank::like(x, Options { dtype: None }, None)?, x.dtype());
    if let Some(to) = to {
        return between(blank, Size::from(from), to);
    }
    let last = match dtype {
        _ if from == i64::MIN && x.is_empty() => return Ok(blank.holding(0)),
        _ if from == i64::MIN => i64::MAX,
        _ if dtype.is_float() => 1 << precision(dtype),
        _ => extremes(dtype)[1].to_i64(),
    };
    let lacking = from == i64::MIN && matches!(dtype, DType::F16 | DType::Bool);
    ensure!(!lacking, NotImplemented, "the range of all int64s is not implemented for {dtype}");
    let are_small = [from, last].iter().all(|end| end.unsigned_abs() < 1 << 30);
    Ok(blank.holding(integers(&x.shape(), dtype, from.into(), last.into(), are_small)?))
}

#[aten(random.to, random_.to)]
fn random_to(x: Tensor, to: Size, generator: Generator) -> Result<Tensor> {
    random_from(x, 0, Some(to), generator)
}

#[aten(random, random_)]
fn random(x: Tensor, generator: Generator) -> Result<Tensor> {
    random_from(x, 0, None, generator)
}
