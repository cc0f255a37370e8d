//! Steps that fold dims away.

use primfuse_ir::{Binary, DType, Literal, Size, Value, trace};

use super::arithmetic::{combine, everyday, numeric};
use super::shapes::{any_dim, collapsed, hint, numel, some_dims};
use super::{EXACT_LIMIT, Generator, Tensor, any_dtype};
use crate::data::{one_in, pick};

/// The least and the greatest element.
fn limits(dtype: DType) -> [Literal; 2] {
    let sign = 1 << (dtype.bits() - 1);
    match dtype {
        _ if dtype.is_float() => [f64::NEG_INFINITY, f64::INFINITY].map(|x| Literal::from_f64(dtype, x)),
        DType::U8 => [0, 255].map(|bits| Literal::from_bits(dtype, bits)),
        _ => [sign, sign - 1].map(|bits| Literal::from_bits(dtype, bits)),
    }
}

/// A bound on the terms of a sum over the dims, for every value of the symbols that the guards allow.
pub fn most_terms(shape: &[Size], dims: &[usize]) -> i64 {
    let count: Size = dims.iter().map(|&dim| &shape[dim]).product();
    let most = 2 * hint(&count) + 8;
    trace::with_guards(|guards| guards.less(count, most));
    most
}

/// Terms whose sum is exact in any order, and the bound of that sum.
fn summable(x: Tensor, dims: &[usize]) -> (Value, Option<i64>) {
    let (x, most) = (numeric(x), most_terms(&x.shape(), dims));
    let x = if x.value.dtype().is_float() { x.whole(x.value.dtype(), EXACT_LIMIT / most) } else { x };
    (x.value, x.bound.map(|bound| bound * most))
}

pub fn sum(x: Tensor, dims: &[usize]) -> Tensor {
    let (terms, bound) = summable(x, dims);
    Tensor::new(terms.sum(dims), bound)
}

pub fn extremum(op: Binary, x: Tensor, dims: &[usize]) -> Tensor {
    let x = numeric(x).value;
    let folded = x.fold(op, limits(x.dtype())[usize::from(op == Binary::Min)], dims);
    // Which of two zeros wins depends on the order, and adding zero drops its sign.
    Tensor::new(if x.dtype().is_float() { folded + 0.0 } else { folded }, None)
}

fn bitwise_or_product(x: Tensor, dims: &[usize]) -> Tensor {
    let (op, identity) = pick(&[(Binary::And, -1), (Binary::Or, 0), (Binary::Xor, 0), (Binary::Mul, 1)]);
    let x = match op {
        // Odd factors keep a wrapping product from reaching zero.
        Binary::Mul => x.value.convert(pick(&[DType::I8, DType::I32, DType::I64])) | 1,
        _ if x.value.dtype().is_float() => x.value.convert(DType::F32).lt(pick(&[-19.9, 0.0, 19.9])),
        _ => x.value,
    };
    Tensor::new(x.fold(op, Literal::from_i64(x.dtype(), identity), dims), None)
}

/// The greatest element and its first position, where NaN is greatest.
fn argmax(x: Tensor, dims: &[usize]) -> [Tensor; 2] {
    let (x, shape) = (numeric(x).value, x.shape());
    let mut position = trace::constant(Literal::from_i64(DType::I64, 0), &shape);
    for &dim in dims {
        position = position * trace::size_value(&shape[dim], &shape) + trace::iota(DType::I64, &shape, dim);
    }
    let identity = [limits(x.dtype())[0], limits(DType::I64)[1]];
    let best = trace::reduce(&[x, position], dims, &identity, |a, b| {
        let beats = |a: Value, b: Value| a.gt(b) | (a.is_nan() & !b.is_nan());
        let first = beats(a[0], b[0]) | (!beats(b[0], a[0]) & a[1].lt(b[1]));
        vec![first.select(a[0], b[0]), first.select(a[1], b[1])]
    });
    [best[1], best[0]].map(|value| Tensor::new(value, None))
}

/// Two sums in one reduction, often of unequal widths.
fn paired_sums(x: Tensor, other: Tensor, dims: &[usize]) -> [Tensor; 2] {
    let terms = [x, other].map(|x| summable(x, dims));
    let identity = terms.map(|(terms, _)| Literal::from_i64(terms.dtype(), 0));
    let sums =
        trace::reduce(&terms.map(|(terms, _)| terms), dims, &identity, |a, b| vec![a[0] + b[0], a[1] + b[1]]);
    [0, 1].map(|n| Tensor::new(sums[n], terms[n].1))
}

pub fn any_reduction(generator: &mut Generator, x: Tensor, dims: &[usize]) -> Tensor {
    let [result, sibling] = match fastrand::u8(..12) {
        0..6 => return sum(x, dims),
        6 | 7 => return extremum(pick(&[Binary::Min, Binary::Max]), x, dims),
        8 | 9 => return bitwise_or_product(x, dims),
        10 => argmax(x, dims),
        _ => paired_sums(x, generator.operand(any_dtype(), &x.shape()), dims),
    };
    if !one_in(3) {
        generator.keep(sibling);
    }
    result
}

/// Repeats a reduction's result over the dims that it folded.
pub fn spread(folded: Value, shape: &[Size], dims: &[usize]) -> Value {
    folded.reshape(&collapsed(shape, dims)).broadcast(shape)
}

/// A reduction of the tensor, in its shape.
pub fn statistic(generator: &mut Generator, x: Tensor, dims: &[usize]) -> Tensor {
    let folded = any_reduction(generator, x, dims);
    if one_in(3) {
        generator.keep(folded);
    }
    folded.map(|folded| spread(folded, &x.shape(), dims))
}

pub fn reduce(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let (shape, dims) = (x.shape(), some_dims(x.shape().len()));
    // Folding an empty dim away makes more elements than it reads.
    let affordable = hint(&numel(&collapsed(&shape, &dims))) <= generator.budget;
    affordable.then(|| any_reduction(generator, x, &dims))
}

/// Running totals. Their order is fixed, so any floats will do.
pub fn scan(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let (dim, x) = (any_dim(&x.shape())?, numeric(x).value);
    let [least, greatest] = limits(x.dtype());
    let totals = if one_in(4) {
        let position = trace::iota(DType::I64, &x.shape(), dim);
        // With NaNs this function would not be associative.
        let numbers = x.equal(x).select(x, trace::constant(least, &x.shape()));
        let peaks = trace::scan(&[numbers, position], dim, &[least, limits(DType::I64)[0]], |a, b| {
            let stays = a[0].gt(b[0]);
            vec![stays.select(a[0], b[0]), stays.select(a[1], b[1])]
        });
        if one_in(2) {
            generator.keep(Tensor::new(peaks[0], None));
        }
        peaks[1]
    } else {
        let [zero, one] = [0, 1].map(|whole| Literal::from_i64(x.dtype(), whole));
        let (op, identity) = pick(&[
            (Binary::Add, zero),
            (Binary::Add, zero),
            (Binary::Mul, one),
            (Binary::Min, greatest),
            (Binary::Max, least),
        ]);
        trace::scan(&[x], dim, &[identity], |a, b| vec![a[0].binary(op, b[0])])[0]
    };
    Some(Tensor::new(totals, None))
}

/// Passes over the same rows, each of which needs the one before, as in softmax and the norms.
pub fn normalize(generator: &mut Generator, mut x: Tensor) -> Option<Tensor> {
    let mut dims = some_dims(x.shape().len());
    for _ in 0..fastrand::usize(1..=3) {
        x = combine(x, statistic(generator, x, &dims));
        if one_in(6) {
            dims = some_dims(x.shape().len());
        }
    }
    Some(x)
}

/// Reductions of the same data along rows and along columns, as in a norm's backward.
pub fn rows_and_columns(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let rank = x.shape().len();
    let split = fastrand::choice(1..rank)?;
    let (columns, rows): (Vec<usize>, Vec<usize>) = (0..rank).partition(|&dim| dim < split);
    let scaled = everyday(generator, x)?;
    let centered = combine(scaled, statistic(generator, scaled, &rows));
    for source in [x, pick(&[scaled, centered])] {
        generator.keep(sum(source, &columns));
    }
    Some(centered)
}
