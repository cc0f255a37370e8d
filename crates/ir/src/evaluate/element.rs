//! The elementwise primitives, on one element.

use super::{philox::philox, special};
use crate::{Binary, Comparison, DType, Elementwise, Literal, Unary};

/// Result number `result` of the function. Only `Philox` and formulas have more than one.
///
/// # Panics
/// If the function does not take such operands.
pub fn element(op: &Elementwise, operands: &[Literal], result: usize) -> Literal {
    match (op, operands) {
        (&Elementwise::Unary(op), &[x]) => unary(op, x),
        (&Elementwise::Binary(op), &[a, b]) if a.dtype().is_float() => float_binary(op, a, b),
        (&Elementwise::Binary(op), &[a, b]) => integer_binary(op, a, b),
        (Elementwise::Fma, &[a, b, c]) => fma(a, b, c),
        (&Elementwise::Compare(op), &[a, b]) => {
            let holds = if a.dtype().is_float() {
                compare(op, a.to_f64(), b.to_f64())
            } else {
                compare(op, a.to_i64(), b.to_i64())
            };
            Literal::from_bits(DType::Bool, holds.into())
        }
        (Elementwise::Select, &[condition, a, _]) if condition.bits() != 0 => a,
        (Elementwise::Select, &[_, _, b]) => b,
        (&Elementwise::Convert(dtype), &[x]) => x.convert(dtype),
        (&Elementwise::Bitcast(dtype), &[x]) => Literal::from_bits(dtype, x.bits()),
        (Elementwise::Lookup(table), &[index]) => table[index.bits() as usize % table.len()],
        (Elementwise::Philox, &[c0, c1, c2, c3, k0, k1]) => {
            let word = |literal: Literal| literal.bits() as u32;
            let words = philox([c0, c1, c2, c3].map(word), [k0, k1].map(word));
            Literal::from_bits(DType::I32, words[result].into())
        }
        (Elementwise::Formula(formula), _) => super::scalars(formula.graph(), operands)[result],
        _ => panic!("{op:?} does not take {operands:?}"),
    }
}

fn unary(op: Unary, x: Literal) -> Literal {
    let dtype = x.dtype();
    let sign = 1 << (dtype.bits() - 1);
    let bits = |bits| Literal::from_bits(dtype, bits);
    let float = |function: fn(f64) -> f64| Literal::from_f64(dtype, function(x.to_f64()));
    match op {
        Unary::Neg if dtype.is_float() => bits(x.bits() ^ sign),
        Unary::Abs if dtype.is_float() => bits(x.bits() & !sign),
        Unary::Neg => Literal::from_i64(dtype, x.to_i64().wrapping_neg()),
        Unary::Abs => Literal::from_i64(dtype, x.to_i64().wrapping_abs()),
        Unary::Not if dtype == DType::Bool => bits(x.bits() ^ 1),
        Unary::Not => bits(!x.bits()),
        Unary::Sqrt => float(f64::sqrt),
        Unary::Floor => float(f64::floor),
        Unary::Ceil => float(f64::ceil),
        Unary::Trunc => float(f64::trunc),
        Unary::Round => float(f64::round_ties_even),
        Unary::Exp => float(libm::exp),
        Unary::Expm1 => float(libm::expm1),
        Unary::Log => float(libm::log),
        Unary::Log1p => float(libm::log1p),
        Unary::Sin => float(libm::sin),
        Unary::Cos => float(libm::cos),
        Unary::Tanh => float(libm::tanh),
        Unary::Erf => float(libm::erf),
        Unary::Lgamma => float(libm::lgamma),
        Unary::Digamma => float(special::digamma),
        Unary::Trigamma => float(special::trigamma),
    }
}

/// Float64 has more than twice the digits of float32, so rounding `+ - * /` and `sqrt` through it is exact.
fn float_binary(op: Binary, a: Literal, b: Literal) -> Literal {
    let (x, y) = (a.to_f64(), b.to_f64());
    let value = match op {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => x / y,
        Binary::Rem => libm::fmod(x, y),
        Binary::Min if x.is_nan() || x < y => x,
        Binary::Max if x.is_nan() || x > y => x,
        Binary::Min | Binary::Max => y,
        Binary::Pow => libm::pow(x, y),
        Binary::Zeta => special::zeta(x, y),
        _ => panic!("{op:?} does not take {}", a.dtype()),
    };
    Literal::from_f64(a.dtype(), value)
}

fn integer_binary(op: Binary, a: Literal, b: Literal) -> Literal {
    let (x, y) = (a.to_i64(), b.to_i64());
    let quotient = || if y == 0 { 0 } else { x.wrapping_div(y) };
    let count_in_range = (0..i64::from(a.dtype().bits())).contains(&y);
    let value = match op {
        Binary::Add => x.wrapping_add(y),
        Binary::Sub => x.wrapping_sub(y),
        Binary::Mul => x.wrapping_mul(y),
        Binary::Div => quotient(),
        Binary::Rem => x.wrapping_sub(y.wrapping_mul(quotient())),
        Binary::Min => x.min(y),
        Binary::Max => x.max(y),
        Binary::And => x & y,
        Binary::Or => x | y,
        Binary::Xor => x ^ y,
        Binary::ShiftLeft if count_in_range => x << y,
        Binary::ShiftRight if count_in_range => x >> y,
        Binary::ShiftRightLogical if count_in_range => (a.bits() >> y) as i64,
        Binary::ShiftLeft | Binary::ShiftRightLogical => 0,
        Binary::ShiftRight => x >> 63,
        Binary::MulHigh => ((a.bits() * b.bits()) >> 32) as i64,
        Binary::Pow | Binary::Zeta => panic!("{op:?} does not take {}", a.dtype()),
    };
    Literal::from_i64(a.dtype(), value)
}

fn fma(a: Literal, b: Literal, c: Literal) -> Literal {
    let (x, y, z) = (a.to_f64(), b.to_f64(), c.to_f64());
    let value = match a.dtype() {
        DType::F32 => (x as f32).mul_add(y as f32, z as f32).into(),
        _ => x.mul_add(y, z),
    };
    Literal::from_f64(a.dtype(), value)
}

fn compare<T: PartialOrd>(op: Comparison, a: T, b: T) -> bool {
    match op {
        Comparison::Equal => a == b,
        Comparison::NotEqual => a != b,
        Comparison::Less => a < b,
        Comparison::LessEqual => a <= b,
    }
}
