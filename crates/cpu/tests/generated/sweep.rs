//! Every elementwise primitive in every dtype that it takes, on special values.

use primfuse_ir::{
    Binary, Comparison, DType, Destination, Elementwise, Literal, Size, TensorType, Unary, Value,
    contiguous_strides, trace,
};

use crate::case::{Case, Draft};
use crate::compare::Tolerance;
use crate::data::{Fill, special_values};
use crate::runner;

/// A function, with the dtypes of its operands.
pub type Signature = (Elementwise, Vec<DType>);

pub fn signatures() -> Vec<Signature> {
    let unary = {
        use Unary::*;
        [
            Neg, Abs, Not, Sqrt, Floor, Ceil, Trunc, Round, Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Erf,
            Lgamma, Digamma, Trigamma,
        ]
    };
    let binary = {
        use Binary::*;
        [
            Add,
            Sub,
            Mul,
            Div,
            Rem,
            Min,
            Max,
            And,
            Or,
            Xor,
            ShiftLeft,
            ShiftRight,
            ShiftRightLogical,
            MulHigh,
            Pow,
            Zeta,
        ]
    };
    let comparisons = [Comparison::Equal, Comparison::NotEqual, Comparison::Less, Comparison::LessEqual];
    let mut functions = vec![Elementwise::Fma, Elementwise::Select, Elementwise::Philox];
    functions.extend(unary.map(Elementwise::Unary));
    functions.extend(binary.map(Elementwise::Binary));
    functions.extend(comparisons.map(Elementwise::Compare));
    for dtype in DType::ALL {
        functions.extend([Elementwise::Convert(dtype), Elementwise::Bitcast(dtype)]);
        let entry = |n: u64| Literal::from_bits(dtype, n.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        functions.extend(
            [1, 2, 4, 8, 16, 32].map(|length| Elementwise::Lookup((1..=length).map(entry).collect())),
        );
    }
    let mut signatures = Vec::new();
    for function in functions {
        for dtype in DType::ALL {
            let candidates = [1, 2, 3, 6].map(|arity| vec![dtype; arity]).into_iter().chain([vec![
                DType::Bool,
                dtype,
                dtype,
            ]]);
            let operands = candidates.into_iter().find(|operands| function.result_dtypes(operands).is_some());
            signatures.extend(operands.map(|operands| (function.clone(), operands)));
        }
    }
    signatures
}

/// The expansions have sweeps of their own for accuracy. These bounds only tell a function from a mistake.
pub fn tolerance(function: &Elementwise) -> Tolerance {
    use Unary::*;
    match function {
        Elementwise::Unary(Exp | Expm1 | Log | Log1p | Sin | Cos | Tanh | Erf)
        | Elementwise::Binary(Binary::Pow) => Tolerance::relative(4.0),
        Elementwise::Unary(Lgamma | Digamma | Trigamma) | Elementwise::Binary(Binary::Zeta) => {
            Tolerance::relative(16.0)
        }
        _ => Tolerance::Exact,
    }
}

/// A column for each operand: every pair of special values, then everyday values and arbitrary bits.
fn columns(dtypes: &[DType]) -> Vec<Vec<Literal>> {
    let specials: Vec<Vec<Literal>> = dtypes.iter().map(|&dtype| special_values(dtype)).collect();
    let longest = specials.iter().map(Vec::len).max().unwrap();
    let pairs = longest.pow(dtypes.len().min(2) as u32);
    let column = |(operand, specials): (usize, &Vec<Literal>)| {
        let special = |row: usize| match dtypes.len() - operand {
            1 => specials[row % longest % specials.len()],
            2 => specials[row / longest % specials.len()],
            _ => specials[fastrand::usize(..specials.len())],
        };
        let drawn =
            [Fill::Everyday { special: 0.0 }, Fill::Bits].map(|fill| fill.elements(dtypes[operand], 150));
        (0..pairs).map(special).chain(drawn.concat()).collect()
    };
    specials.iter().enumerate().map(column).collect()
}

fn vector(draft: &mut Draft, elements: Vec<Literal>) -> Value {
    let ty = TensorType { dtype: elements[0].dtype(), shape: vec![Size::from(elements.len() as i64)] };
    draft.input(ty, vec![Size::ONE], Fill::Given(elements))
}

fn apply(draft: &mut Draft, function: &Elementwise, operands: &[Value]) {
    let keeps_payloads = matches!(
        function,
        Elementwise::Unary(Unary::Neg | Unary::Abs)
            | Elementwise::Select
            | Elementwise::Bitcast(_)
            | Elementwise::Lookup(_)
    );
    let tolerance = if keeps_payloads { Tolerance::Identical } else { tolerance(function) };
    let mut output =
        |value, tolerance| draft.output(value, Destination::Fresh { strides: vec![Size::ONE] }, tolerance);
    for result in trace::elementwise(function.clone(), operands) {
        if matches!(
            function,
            Elementwise::Unary(Unary::Lgamma | Unary::Digamma) | Elementwise::Binary(Binary::Zeta)
        ) {
            // At their roots on the negative axis, terms of about this size cancel, in the reference too.
            let negative = operands[operands.len() - 1].lt(0.0);
            output((!negative).select(0.0, result), Tolerance::Close { epsilons: 8.0, floor: 4.0 });
            output(negative.select(0.0, result), tolerance);
        } else {
            output(result, tolerance);
        }
    }
}

#[test]
fn every_function_at_several_lengths() {
    let signatures = signatures();
    let lengths = [usize::MAX, 1, 7, 32, 45];
    let cases = (signatures.len() * lengths.len()) as u64;
    runner::run("sweep::every_function_at_several_lengths", cases, &[1], |seed| {
        let (function, dtypes) = &signatures[seed as usize % signatures.len()];
        let columns = columns(dtypes);
        let mut rows: Vec<usize> = (0..columns[0].len()).collect();
        fastrand::shuffle(&mut rows);
        rows.truncate(lengths[seed as usize / signatures.len() % lengths.len()]);
        Case::trace(|draft| {
            let operand =
                |column: &Vec<Literal>| vector(draft, rows.iter().map(|&row| column[row]).collect());
            let operands: Vec<Value> = columns.iter().map(operand).collect();
            apply(draft, function, &operands);
        })
    });
}

/// A known operand invites a rewrite or another instruction.
#[test]
fn every_binary_function_with_a_constant() {
    let mut cases = Vec::new();
    for (function, dtypes) in signatures().into_iter().filter(|(_, dtypes)| dtypes.len() == 2) {
        for constants in special_values(dtypes[0]).chunks(8) {
            cases.extend([0, 1].map(|side| (function.clone(), constants.to_vec(), side)));
        }
    }
    runner::run("sweep::every_binary_function_with_a_constant", cases.len() as u64, &[1], |seed| {
        let (function, constants, side) = &cases[seed as usize % cases.len()];
        Case::trace(|draft| {
            let x = vector(draft, columns(&[constants[0].dtype()]).remove(0));
            for &constant in constants {
                let mut operands = [x; 2];
                operands[*side] = trace::constant(constant, &x.shape());
                apply(draft, function, &operands);
            }
        })
    });
}

/// Each 16-bit float widens, and the float32s at and beside each tie between two of them narrow.
#[test]
fn every_half() {
    runner::run("sweep::every_half", 2, &[1], |seed| {
        let half = [DType::F16, DType::BF16][seed as usize % 2];
        let all: Vec<Literal> = (0..1 << 16).map(|bits| Literal::from_bits(half, bits)).collect();
        let near_ties = all.windows(2).flat_map(|pair| {
            let tie = Literal::from_f64(DType::F32, (pair[0].to_f64() + pair[1].to_f64()) / 2.0).bits();
            [tie - 1, tie, tie + 1].map(|bits| Literal::from_bits(DType::F32, bits))
        });
        Case::trace(|draft| {
            let (wide, narrow) = (vector(draft, near_ties.collect()), vector(draft, all.clone()));
            apply(draft, &Elementwise::Convert(half), &[wide]);
            apply(draft, &Elementwise::Convert(DType::F32), &[narrow]);
        })
    });
}

/// A sum starts from +0, as eager's does, even if it has only one term.
#[test]
fn sums_of_negative_zeros() {
    let cases: [(i64, i64, &[usize]); 6] =
        [(1, 9, &[0]), (9, 1, &[1]), (3, 9, &[]), (1, 1, &[0, 1]), (3, 9, &[0]), (3, 32, &[1])];
    runner::run("sweep::sums_of_negative_zeros", cases.len() as u64, &[1], |seed| {
        let (rows, columns, dims) = cases[seed as usize % cases.len()];
        Case::trace(|draft| {
            let zeros = vector(draft, vec![Literal::from_f64(DType::F32, -0.0); (rows * columns) as usize]);
            let sums = zeros.reshape(&[rows.into(), columns.into()]).sum(dims);
            draft.output(
                sums,
                Destination::Fresh { strides: contiguous_strides(&sums.shape()) },
                Tolerance::Exact,
            );
        })
    });
}
