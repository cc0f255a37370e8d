//! Random programs.
//!
//! Every tensor that a later step may read has one right answer, so the comparison is exact: floats are summed
//! as small whole numbers, and a transcendental function is rounded far from any tie. Only results that
//! nothing reads are approximate.

mod arithmetic;
mod contractions;
mod movement;
mod products;
mod reductions;
mod results;
mod routines;
mod shapes;
mod sources;
mod updates;

use primfuse_ir::{DType, Size, Value};

use crate::case::{Case, Draft};
use crate::data::{one_in, pick};
use crate::runner;
use crate::sweep::{Signature, signatures};

/// Up to here, every whole number is a float32.
const EXACT_LIMIT: i64 = 1 << 24;

#[derive(Clone, Copy)]
struct Tensor {
    value: Value,
    /// If known, every element is a whole number of at most this magnitude.
    bound: Option<i64>,
}

impl Tensor {
    /// `bound` is that of the mathematical result, which the dtype may be unable to hold.
    fn new(value: Value, bound: Option<i64>) -> Tensor {
        let within = |limit: i64| bound.filter(|&bound| bound <= limit);
        let bound = match value.dtype() {
            DType::Bool => Some(1),
            DType::U8 => Some(255),
            DType::I8 => within(127),
            DType::BF16 | DType::F16 | DType::I16 => within(256),
            _ => within(EXACT_LIMIT),
        };
        Tensor { value, bound }
    }

    /// For a function that moves or converts elements.
    fn map(self, function: impl FnOnce(Value) -> Value) -> Tensor {
        Tensor::new(function(self.value), self.bound)
    }

    fn convert(self, dtype: DType) -> Tensor {
        self.map(|value| value.convert(dtype))
    }

    fn shape(self) -> Vec<Size> {
        self.value.shape()
    }

    /// Itself if it is known to be whole and within `limit`, else a function of it within 4.
    fn whole(self, dtype: DType, limit: i64) -> Tensor {
        match self.bound {
            Some(bound) if bound <= limit => self.convert(dtype),
            _ => Tensor::new((self.value.convert(DType::I32) & 7) - 3, Some(4)).convert(dtype),
        }
    }
}

/// The bound of elements that come from any of these.
fn widest_bound(tensors: &[Tensor]) -> Option<i64> {
    tensors.iter().try_fold(0, |widest, tensor| Some(tensor.bound?.max(widest)))
}

fn any_dtype() -> DType {
    if one_in(2) { DType::F32 } else { pick(&DType::ALL) }
}

/// The tensor's own dtype, if that has float arithmetic.
fn float_for(x: Tensor) -> DType {
    if x.value.dtype() == DType::F64 { DType::F64 } else { DType::F32 }
}

struct Generator<'a> {
    draft: &'a mut Draft,
    signatures: &'a [Signature],
    symbolic: bool,
    /// The most elements that a step may make.
    budget: i64,
    tensors: Vec<Tensor>,
    /// What no step has read yet, and so would be dead unless it became a result.
    unread: Vec<Tensor>,
    /// Inputs, by number, in which no two elements share an address.
    writable: Vec<(usize, Tensor)>,
    /// The storages in which an input is overwritten.
    written: Vec<usize>,
    checks: usize,
}

/// Makes a tensor from another, or nothing if that one does not suit.
type Step = fn(&mut Generator, Tensor) -> Option<Tensor>;

/// Each step, with its weight.
const STEPS: &[(usize, Step)] = &[
    (8, arithmetic::everyday),
    (6, arithmetic::any_exact_function),
    (2, arithmetic::convert),
    (2, arithmetic::rounded_transcendental),
    (1, arithmetic::philox),
    (1, arithmetic::check),
    (3, movement::transpose),
    (3, movement::reshape),
    (3, movement::slice),
    (2, movement::broadcast),
    (1, movement::strided),
    (2, movement::concat),
    (2, movement::gather),
    (2, movement::rearrange),
    (2, movement::windows),
    (2, updates::pad),
    (2, updates::update_slice),
    (2, updates::scatter),
    (4, products::dot),
    (2, reductions::scan),
    (5, reductions::reduce),
    (4, reductions::normalize),
    (1, reductions::rows_and_columns),
];

impl Generator<'_> {
    fn keep(&mut self, tensor: Tensor) {
        self.tensors.push(tensor);
        self.unread.push(tensor);
    }

    fn read(&mut self, tensor: Tensor) -> Tensor {
        self.unread.retain(|unread| unread.value != tensor.value);
        tensor
    }

    fn step(&mut self, steps: &[(usize, Step)]) {
        let x = if one_in(3) { pick(&self.tensors) } else { self.tensors[self.tensors.len() - 1] };
        let steps: Vec<Step> = steps.iter().flat_map(|&(weight, step)| vec![step; weight]).collect();
        if let Some(result) = pick(&steps)(self, x) {
            self.read(x);
            self.keep(result);
        }
    }
}

/// The program of whatever `build` keeps. Steps make at most `budget` elements.
fn program(
    signatures: &[Signature],
    symbolic: bool,
    budget: i64,
    build: impl FnOnce(&mut Generator),
) -> Case {
    Case::trace(|draft| {
        let mut generator = Generator {
            draft,
            signatures,
            symbolic,
            budget: budget.max(4000),
            tensors: Vec::new(),
            unread: Vec::new(),
            writable: Vec::new(),
            written: Vec::new(),
            checks: 0,
        };
        build(&mut generator);
        generator.finish();
    })
}

fn generate(signatures: &[Signature], extents: &[i64], steps: usize, symbolic: bool) -> Case {
    program(signatures, symbolic, extents.iter().product::<i64>() * 3 / 2, |generator| {
        let shape = generator.sizes(extents);
        generator.input(any_dtype(), &shape);
        (0..steps).for_each(|_| generator.step(STEPS));
    })
}

#[test]
fn small_programs() {
    let signatures = signatures();
    let coverage = runner::run("random::small_programs", 1200, &[2], |seed| {
        generate(&signatures, &shapes::small(), fastrand::usize(..=1 + seed as usize % 14), false)
    });
    assert!(
        coverage.as_ref().is_none_or(|seen| (1..seen.calls / 8).contains(&seen.failed_checks)),
        "{coverage:?}"
    );
}

#[test]
fn symbolic_programs() {
    let signatures = signatures();
    let coverage = runner::run("random::symbolic_programs", 500, &[2], |seed| {
        generate(&signatures, &shapes::small(), fastrand::usize(..=1 + seed as usize % 10), true)
    });
    assert!(
        coverage.as_ref().is_none_or(|seen| seen.calls_with_new_symbols > seen.calls / 3),
        "{coverage:?}"
    );
}

#[test]
fn large_programs() {
    let signatures = signatures();
    runner::run("random::large_programs", 32, &[1, 2, 5], |seed| {
        let elements = if seed % 16 == 15 { 1 << 20 } else { 1 << fastrand::u32(15..=17) };
        generate(&signatures, &shapes::large(elements), fastrand::usize(1..=4), seed % 4 == 0)
    });
}

#[test]
fn updates_in_place() {
    let signatures = signatures();
    let steps: &[(usize, Step)] = &[
        (3, updates::update_slice),
        (3, updates::scatter),
        (2, arithmetic::everyday),
        (1, movement::transpose),
        (1, reductions::reduce),
    ];
    runner::run("random::updates_in_place", 400, &[1, 3], |seed| {
        let extents = if seed % 40 == 39 { shapes::large(1 << 17) } else { shapes::small() };
        program(&signatures, seed % 3 == 0, extents.iter().product(), |generator| {
            let shape = generator.sizes(&extents);
            generator.input(any_dtype(), &shape);
            (0..fastrand::usize(..=4)).for_each(|_| generator.step(steps));
            if one_in(2) {
                generator.overwrite_inputs(updates::updated);
            }
        })
    });
}

#[test]
fn sorts_branches_and_loops() {
    let signatures = signatures();
    let steps: &[(usize, Step)] = &[
        (3, routines::sort),
        (1, routines::formula),
        (2, routines::branch),
        (2, routines::recurrence),
        (2, arithmetic::everyday),
        (1, arithmetic::check),
        (1, movement::transpose),
        (1, updates::update_slice),
    ];
    runner::run("random::sorts_branches_and_loops", 400, &[1, 3], |seed| {
        let extents = if seed % 10 == 9 { shapes::large(1 << 12) } else { shapes::small() };
        program(&signatures, seed % 3 == 0, extents.iter().product(), |generator| {
            let shape = generator.sizes(&extents);
            generator.input(any_dtype(), &shape);
            (0..fastrand::usize(1..=4)).for_each(|_| generator.step(steps));
        })
    });
}

#[test]
fn transposed_operands() {
    let signatures = signatures();
    let steps: &[(usize, Step)] = &[
        (3, arithmetic::everyday),
        (2, arithmetic::convert),
        (1, movement::transpose),
        (1, reductions::reduce),
    ];
    runner::run("random::transposed_operands", 300, &[1, 3], |seed| {
        let longest = if seed % 29 == 28 { 500 } else { 70 };
        let mut extents = vec![fastrand::i64(2..longest), fastrand::i64(2..longest)];
        if one_in(3) {
            extents.insert(fastrand::usize(..=2), fastrand::i64(2..4));
        }
        program(&signatures, seed % 4 == 0, extents.iter().product(), |generator| {
            let (dtype, shape) = (DType::ALL[seed as usize % DType::ALL.len()], generator.sizes(&extents));
            let mut order = shapes::permutation(shape.len());
            if order.is_sorted() {
                order.reverse();
            }
            let x = generator.input(dtype, &shape).map(|x| x.transpose(&order));
            generator.keep(x);
            (0..fastrand::usize(..=2)).for_each(|_| generator.step(steps));
        })
    });
}
