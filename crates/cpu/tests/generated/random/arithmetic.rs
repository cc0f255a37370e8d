//! Steps that work element by element.

use primfuse_ir::DType::{Bool, F32, F64, I32, I64};
use primfuse_ir::{Binary, Elementwise, Error, ErrorKind, Literal, Unary, Value, evaluate, trace};

use super::shapes::numel;
use super::{Generator, Tensor, any_dtype, float_for, widest_bound};
use crate::compare::Tolerance;
use crate::data::{WHOLE_BOUND, one_in, pick};
use crate::sweep::tolerance;

/// The tensor in a dtype that has arithmetic.
pub fn numeric(x: Tensor) -> Tensor {
    if Binary::Add.accepts(x.value.dtype()) { x } else { x.convert(pick(&[F32, F32, I32])) }
}

/// Arithmetic that lets both operands show in the result.
pub fn combine(a: Tensor, b: Tensor) -> Tensor {
    let a = numeric(a);
    let b = b.convert(a.value.dtype());
    let bounds = a.bound.zip(b.bound);
    match pick(&[Binary::Add, Binary::Sub, Binary::Sub, Binary::Mul]) {
        Binary::Mul => Tensor::new(a.value * b.value, bounds.map(|(a, b)| a * b)),
        op => Tensor::new(a.value.binary(op, b.value), bounds.map(|(a, b)| a + b)),
    }
}

pub fn everyday(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let x = numeric(x);
    let other = generator.operand(x.value.dtype(), &x.shape());
    Some(match fastrand::u8(..5) {
        0 => {
            let condition = x.value.lt(generator.operand(x.value.dtype(), &x.shape()).value);
            Tensor::new(condition.select(x.value, other.value), widest_bound(&[x, other]))
        }
        1 | 2 => combine(other, x),
        _ => combine(x, other),
    })
}

pub fn any_exact_function(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let any = one_in(4);
    let suitable = generator.signatures.iter().filter(|(function, dtypes)| {
        tolerance(function) == Tolerance::Exact
            && !matches!(function, Elementwise::Convert(_))
            && (any || dtypes.contains(&x.value.dtype()))
    });
    let (function, dtypes) = pick(&suitable.collect::<Vec<_>>());
    let position = fastrand::usize(..dtypes.len());
    let mut operands: Vec<Value> = (0..dtypes.len())
        .map(|n| if n == position { x.convert(dtypes[n]) } else { generator.operand(dtypes[n], &x.shape()) }.value)
        .collect();
    if matches!(function, Elementwise::Bitcast(_)) && dtypes[0].is_float() {
        // A NaN's bits are unspecified.
        operands[0] = operands[0].convert(F64).is_nan().select(1.0, operands[0]);
    }
    Some(Tensor::new(pick(&trace::elementwise(function.clone(), &operands)), None))
}

pub fn convert(_: &mut Generator, x: Tensor) -> Option<Tensor> {
    Some(x.convert(any_dtype()))
}

/// A transcendental function of small whole numbers, rounded where its error cannot matter.
pub fn rounded_transcendental(_: &mut Generator, x: Tensor) -> Option<Tensor> {
    use Unary::*;
    let op = pick(&[Exp, Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Erf, Lgamma, Digamma, Trigamma]);
    let scale = if matches!(op, Sin | Cos) && one_in(2) { 1e9 } else { 0.75 };
    let formula = |x: Value| {
        let x = if matches!(op, Log | Log1p) { x.abs() } else { x };
        (x * scale + 0.375).unary(op) * 3.0
    };
    let dtype = float_for(x);
    let function = trace::scalar_function(&[dtype], |x| vec![formula(x[0])]);
    let mut bound = 0;
    for argument in -WHOLE_BOUND..=WHOLE_BOUND {
        let value = evaluate::scalars(&function, &[Literal::from_i64(dtype, argument)])[0].to_f64().abs();
        if (value.fract() - 0.5).abs() < 1e-3 {
            return None;
        }
        bound = bound.max(value.ceil() as i64);
    }
    Some(Tensor::new(formula(x.whole(dtype, WHOLE_BOUND).value).round(), Some(bound)))
}

/// Random bits as dropout draws them: four words from each counter, under a key that is an input.
pub fn philox(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let count = numel(&x.shape());
    let blocks = [count.ceil_div(4), 1.into()];
    let mut key = || generator.input(I32, &[]).value.reshape(&[1.into(), 1.into()]).broadcast(&blocks);
    let zero = trace::constant(Literal::from_i64(I32, 0), &blocks);
    let operands = [trace::iota(I32, &blocks, 0), zero, zero, zero, key(), key()];
    let words = trace::concat(&trace::elementwise(Elementwise::Philox, &operands), 1);
    let bits = words.reshape(&[&blocks[0] * 4]).slice(0, 0.into(), count, 1).reshape(&x.shape());
    Some(x.map(|x| bits.lt(0).select(0.0, x)))
}

/// Only the first check can fail, since which of two failures is reported is unspecified.
pub fn check(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let shape = x.shape();
    let small = x.whole(I32, WHOLE_BOUND).value;
    let condition = match fastrand::u8(..6) {
        0 if generator.checks == 0 => x.value.convert(Bool),
        1 if generator.checks == 0 => {
            // It fails at one element alone.
            let count = numel(&shape);
            let position = trace::iota(I64, std::slice::from_ref(&count), 0).reshape(&shape);
            let culprit = trace::size_value(&pick(&[0.into(), count.floor_div(2), &count - 1]), &shape);
            position.not_equal(culprit) | small.gt(WHOLE_BOUND)
        }
        _ => small.le(WHOLE_BOUND),
    };
    trace::check(condition, Error::new(ErrorKind::Index, format!("check {}", generator.checks)));
    generator.checks += 1;
    None
}
