//! Counter-based random bits. Each draw has a key of its own, and counts by logical element.

use std::cell::Cell;

use primfuse_ir::{DType, Elementwise, Literal, Operand, Result, Size, TensorType, Value, trace};

use crate::error::ensure;
use crate::item::{FromItem, Item};
use crate::shape::{Ask, broadcast, same_sizes};
use crate::tensor::Tensor;

/// Trailing dims merge until a row has this many elements, so that a quarter of it fills a vector.
const SHORTEST_ROW: i64 = 32;

/// SplitMix64's increment, and the multipliers of its finaliser.
const GOLDEN_GAMMA: i64 = 0x9e37_79b9_7f4a_7c15_u64 as i64;
const MIXERS: [(i64, i64); 2] =
    [(30, 0xbf58_476d_1ce4_e5b9_u64 as i64), (27, 0x94d0_49bb_1331_11eb_u64 as i64)];

thread_local! {
    /// What keys are derived from, and how many have been.
    static STREAM: Cell<Option<(Tensor, i64)>> = const { Cell::new(None) };
}

pub fn reset() {
    STREAM.set(None);
}

/// How many keys have been derived.
pub fn draws() -> i64 {
    STREAM.get().map_or(0, |(_, drawn)| drawn)
}

fn mix(word: Tensor) -> Tensor {
    let word = MIXERS.iter().fold(word, |word, &(shift, factor)| (word ^ word.shr_logical(shift)) * factor);
    word ^ word.shr_logical(31)
}

/// The next output of SplitMix64. Its seed is mixed first, so that no two seeds share a run of keys.
fn next_key() -> Tensor {
    let seeded = || (trace::late_param(TensorType::scalar(DType::I64)).into(), 0);
    let (seed, drawn) = STREAM.get().unwrap_or_else(seeded);
    STREAM.set(Some((seed, drawn + 1)));
    mix(mix(seed) + GOLDEN_GAMMA.wrapping_mul(drawn + 1))
}

fn next_key_words() -> [Tensor; 2] {
    let key = next_key();
    [key, key >> 32].map(|word| word.to(DType::I32))
}

fn byte_shifts() -> Tensor {
    Tensor::iota(DType::I64, 8.into()) * 8
}

/// A new key, as the eight bytes that stand in for the state of PyTorch's generator.
pub fn new_state() -> Tensor {
    (next_key() >> byte_shifts()).to(DType::U8).contiguous()
}

/// Runs `draw` with keys that depend on the state alone.
pub fn with_state<T>(state: Tensor, draw: impl FnOnce() -> Result<T>) -> Result<T> {
    let ours = state.dtype() == DType::U8 && same_sizes(&state.shape(), &[8.into()]);
    ensure!(ours, Unsupported, "the random state {state} is of PyTorch's generator");
    let seed = (state.to(DType::I64) << byte_shifts()).sum(&[0]).reshape(&[]);
    let outer = STREAM.replace(Some((seed, 0)));
    let result = draw();
    STREAM.set(outer);
    result
}

/// A `generator` parameter. Only the default generator is supported.
pub struct Generator;

impl FromItem for Generator {
    const OPTIONAL: bool = true;

    fn from_item(item: Item) -> Result<Self> {
        ensure!(matches!(item, Item::None), Unsupported, "primfuse only draws from the default generator");
        Ok(Self)
    }
}

/// The low and the high word of each element's coordinate in `dim`.
fn counter(shape: &[Size], dim: usize) -> [Value; 2] {
    if shape[dim].less(1 << 31) {
        return [
            trace::iota(DType::I32, shape, dim),
            trace::constant(Literal::from_i64(DType::I32, 0), shape),
        ];
    }
    let wide = trace::iota(DType::I64, shape, dim);
    [wide, wide >> 32].map(|word| word.convert(DType::I32))
}

/// A tensor of independent samples. `sample` makes `N` of them from the four int32 words of a Philox block.
pub fn draw<const N: usize>(shape: &[Size], sample: impl FnOnce([Tensor; 4]) -> [Tensor; N]) -> Tensor {
    let (mut outer, mut row) = (shape, Size::ONE);
    while let [rest @ .., last] = outer
        && row.less(SHORTEST_ROW)
    {
        (outer, row) = (rest, row * last);
    }
    let blocks = [outer.iter().product(), row.ceil_div(N as i64)];
    let key = next_key_words().map(|word| word.expand(&blocks).value());
    let words =
        trace::elementwise(Elementwise::Philox, &[counter(&blocks, 1), counter(&blocks, 0), key].concat());
    let samples = sample(std::array::from_fn(|n| words[n].into()));
    Tensor::concat(&samples, 1).slice(1, 0, row, 1).reshape(shape)
}

/// The Philox blocks that belong to one element.
#[derive(Clone, Copy)]
pub struct Stream {
    element: [Value; 2],
    key: [Value; 2],
}

impl Stream {
    /// Four int32 words, for an int32 `number`.
    pub fn block(self, number: impl Operand) -> [Value; 4] {
        let counter = [self.element, [number.like(self.key[0]), 0.like(self.key[0])]].concat();
        let words = trace::elementwise(Elementwise::Philox, &[&counter[..], &self.key].concat());
        std::array::from_fn(|n| words[n])
    }
}

/// A formula of the broadcast parameters, in which each element may draw as many blocks as it needs.
pub fn sample_each<const N: usize, const M: usize>(
    name: &'static str,
    parameters: [Tensor; N],
    sample: impl FnOnce([Value; N], Stream) -> [Value; M],
) -> [Tensor; M] {
    let shape = parameters.iter().try_fold(Vec::new(), |all, each| broadcast(&all, &each.shape()));
    let shape = shape.expect("an operator checks that its tensors broadcast");
    let element = counter(&[shape.iter().product()], 0).map(|word| Tensor::from(word).reshape(&shape));
    let operands = [&element[..], &next_key_words(), &parameters].concat();
    let operands: Vec<Value> = operands.iter().map(|operand| operand.expand(&shape).value()).collect();
    let samples = trace::formula(name, &operands, |own| {
        let stream = Stream { element: [own[0], own[1]], key: [own[2], own[3]] };
        sample(std::array::from_fn(|n| own[4 + n]), stream).into()
    });
    std::array::from_fn(|n| samples[n].into())
}

/// The int64 with these two words.
pub fn joined(high: Tensor, low: Tensor) -> Tensor {
    (high.to(DType::I64) << 32) | (low.to(DType::I64) & 0xffff_ffff)
}

/// A float64 that is uniform in (0, 1), and symmetric about 1/2. It takes the top 20 bits of `low`.
pub fn open_unit(high: Value, low: Value) -> Value {
    let fine = low.shr_logical(12).convert(DType::F64).fma(0.5f64.powi(52), 0.5f64.powi(53));
    high.convert(DType::F64).fma(0.5f64.powi(32), 0.5) + fine
}
