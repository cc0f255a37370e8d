//! The algebra of sizes, against plain integers.

use std::panic;

use fastrand::Rng;
use primfuse_ir::{Size, Symbol};

const SYMBOLS: usize = 3;
type Point = [i64; SYMBOLS];

/// A formula, kept as it was written.
#[derive(Clone, Debug)]
enum Formula {
    Constant(i64),
    Symbol(usize),
    Apply(Operator, Box<[Formula; 2]>),
}

#[derive(Clone, Copy, Debug)]
enum Operator {
    Add,
    Sub,
    Mul,
    FloorDiv,
    Modulo,
    Min,
    Max,
}

impl Formula {
    fn random(rng: &mut Rng, depth: u32) -> Formula {
        use Operator::*;
        if depth == 0 || rng.u8(..5) == 0 {
            return if rng.bool() {
                Self::Constant(rng.i64(-4..=6))
            } else {
                Self::Symbol(rng.usize(..SYMBOLS))
            };
        }
        let operator = rng.choice([Add, Add, Sub, Mul, Mul, FloorDiv, Modulo, Min, Max]).unwrap();
        let [mut a, b] = [(); 2].map(|()| Self::random(rng, depth - 1));
        // Division simplifies only where the dividend holds a multiple of the divisor.
        if matches!(operator, FloorDiv | Modulo) && rng.bool() {
            let multiple = Self::Apply(Mul, Box::new([Self::random(rng, 0), b.clone()]));
            a = Self::Apply(Add, Box::new([a, multiple]));
        }
        Self::Apply(operator, Box::new([a, b]))
    }

    fn size(&self) -> Size {
        match self {
            &Self::Constant(constant) => constant.into(),
            &Self::Symbol(number) => symbol(number),
            Self::Apply(operator, operands) => {
                let [a, b] = operands.each_ref().map(Self::size);
                match operator {
                    Operator::Add => a + b,
                    Operator::Sub => a - b,
                    Operator::Mul => a * b,
                    Operator::FloorDiv => a.floor_div(b),
                    Operator::Modulo => a.modulo(b),
                    Operator::Min => a.minimum(b),
                    Operator::Max => a.maximum(b),
                }
            }
        }
    }

    /// `None` if a divisor is zero: cancelling `a * b // b` takes for granted that it is not.
    fn value(&self, point: &Point) -> Option<i64> {
        Some(match self {
            &Self::Constant(constant) => constant,
            &Self::Symbol(number) => point[number],
            Self::Apply(operator, operands) => {
                let (a, b) = (operands[0].value(point)?, operands[1].value(point)?);
                let quotient = (b != 0).then(|| (a as f64 / b as f64).floor() as i64);
                match operator {
                    Operator::Add => a + b,
                    Operator::Sub => a - b,
                    Operator::Mul => a * b,
                    Operator::FloorDiv => quotient?,
                    Operator::Modulo => a - b * quotient?,
                    Operator::Min => a.min(b),
                    Operator::Max => a.max(b),
                }
            }
        })
    }
}

fn symbol(number: usize) -> Size {
    Symbol(number as u32).into()
}

/// `property` returns whether the case applied. Enough of them must, so that the test cannot go idle.
fn for_all(property: fn(&Formula, &Formula, Point) -> bool) {
    const CASES: u64 = 4000;
    let applied = (0..CASES).filter(|&seed| {
        let rng = &mut Rng::with_seed(seed);
        let (a, b) = (Formula::random(rng, 3), Formula::random(rng, 2));
        let point = [(); SYMBOLS].map(|()| rng.i64(-5..=9));
        panic::catch_unwind(|| property(&a, &b, point))
            .unwrap_or_else(|_| panic!("seed {seed}, at {point:?}, with\n{a:?}\n{b:?}"))
    });
    assert!(applied.count() as u64 > CASES / 5);
}

#[test]
fn normal_form_keeps_the_value() {
    for_all(|formula, _, point| {
        formula.value(&point).inspect(|&value| assert_eq!(formula.size().evaluate(&point), value)).is_some()
    });
}

#[test]
fn normal_form_sees_through_reordering_and_distribution() {
    for_all(|a, b, _| {
        let (a, b) = (a.size(), b.size());
        assert_eq!((&a + &b) * (&a - &b), &a * &a - &b * &b);
        assert_eq!(a.minimum(&b), b.minimum(&a));
        assert_eq!(a.floor_div(&b) * &b + a.modulo(&b), a);
        true
    });
}

#[test]
fn ceil_div_rounds_up() {
    for_all(|a, b, point| {
        let (Some(x), Some(y @ 1..)) = (a.value(&point), b.value(&point)) else { return false };
        assert_eq!(a.size().ceil_div(b.size()).evaluate(&point), (x as f64 / y as f64).ceil() as i64);
        true
    });
}

#[test]
fn split_multiples_loses_nothing() {
    for_all(|a, divisor, _| {
        let divisor = divisor.size();
        let dividend = a.size() + symbol(0) * &divisor;
        let (quotient, rest) = dividend.split_multiples(&divisor);
        assert_eq!(&quotient * divisor + rest, dividend);
        quotient != Size::ZERO
    });
}

#[test]
fn substitute_composes() {
    for_all(|outer, inner, point| {
        let Some(replaced) = inner.value(&point) else { return false };
        let Some(expected) = outer.value(&[replaced, point[1], point[2]]) else { return false };
        let composed = outer.size().substitute(&|symbol| (symbol == Symbol(0)).then(|| inner.size()));
        assert_eq!(composed.evaluate(&point), expected);
        true
    });
}

#[test]
fn stride_along_is_the_step() {
    for_all(|a, b, point| {
        let size = a.size() + symbol(0) * b.size();
        let Some(stride) = size.stride_along(Symbol(0)) else { return false };
        assert!(!stride.mentions(Symbol(0)));
        let moved = size.evaluate(&[point[0] + 3, point[1], point[2]]);
        assert_eq!(moved - size.evaluate(&point), 3 * stride.evaluate(&point));
        true
    });
}

#[test]
fn visible_multiples_cancel() {
    let [i, j, n] = [0, 1, 2].map(symbol);
    assert_eq!((&i * &n * 4).floor_div(&n * 2), &i * 2);
    assert_eq!((&i * (&n + 1)).floor_div(&n + 1), i);
    assert_eq!((&i * 8 + 11).modulo(4), 3.into());
    assert_eq!((&i * &n + &j).split_multiples(&n), (i.clone(), j.clone()));
    assert_eq!((&i * &n + j).stride_along(Symbol(0)), Some(n));
    assert_eq!((&i * &i).stride_along(Symbol(0)), None);
    assert_eq!(i.floor_div(2).stride_along(Symbol(0)), None);
}

#[test]
fn a_zero_divisor_gives_zero() {
    assert_eq!(Size::from(7).floor_div(0), Size::ZERO);
    assert_eq!(symbol(0).floor_div(symbol(1)).evaluate(&[7, 0]), 0);
}
