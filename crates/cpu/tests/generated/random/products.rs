//! Sums of products.

use primfuse_ir::{DType, Size, Value};

use super::reductions::most_terms;
use super::shapes::{collapsed, extent, permutation, some_dims, volume};
use super::{EXACT_LIMIT, Generator, Tensor, float_for};
use crate::data::{one_in, pick};

/// Two factors spread over one shape, and the dims to sum over.
pub struct Product {
    /// Each factor with the dim of `shape` that each of its own becomes.
    factors: [(Tensor, Vec<usize>); 2],
    shape: Vec<Size>,
    summed: Vec<usize>,
}

impl Product {
    /// As in `einsum`, a letter names a dim. The summed dims go anywhere among the result's.
    pub fn new(factors: [(Tensor, &str); 2], result: &str) -> Product {
        let mut letters: Vec<char> = result.chars().collect();
        let anywhere = one_in(3);
        for letter in factors.iter().flat_map(|(_, letters)| letters.chars()) {
            if !letters.contains(&letter) {
                letters
                    .insert(if anywhere { fastrand::usize(..=letters.len()) } else { letters.len() }, letter);
            }
        }
        let dim_of = |letter: char| letters.iter().position(|&other| other == letter).unwrap();
        let mut factors = factors.map(|(factor, own)| (factor, own.chars().map(dim_of).collect::<Vec<_>>()));
        fastrand::shuffle(&mut factors);
        let mut shape = vec![Size::ONE; letters.len()];
        for (factor, dims) in &factors {
            for (extent, &dim) in
                factor.shape().into_iter().zip(dims).filter(|(extent, _)| *extent != Size::ONE)
            {
                shape[dim] = extent;
            }
        }
        let summed = (0..letters.len()).filter(|&dim| !result.contains(letters[dim])).collect();
        Product { factors, shape, summed }
    }

    /// The sum, after `prepare` has been applied to each factor at its own shape.
    pub fn sum(&self, mut prepare: impl FnMut(Tensor) -> Value) -> Value {
        let [a, b] = self.factors.each_ref().map(|(factor, dims)| {
            let mut order: Vec<usize> = (0..dims.len()).collect();
            order.sort_by_key(|&own| dims[own]);
            let mut narrow = vec![Size::ONE; self.shape.len()];
            factor.shape().into_iter().zip(dims).for_each(|(extent, &dim)| narrow[dim] = extent);
            prepare(*factor).transpose(&order).reshape(&narrow).broadcast(&self.shape)
        });
        a.dot(b, &self.summed)
    }

    /// The sum of whole factors, which are small enough for it to be exact in any order.
    pub fn exact(&self, dtype: DType) -> Tensor {
        let mut bound = most_terms(&self.shape, &self.summed);
        let limit = (EXACT_LIMIT / bound).isqrt();
        let sum = self.sum(|factor| {
            let factor = factor.whole(dtype, limit);
            bound *= factor.bound.expect("a whole factor");
            factor.value
        });
        Tensor::new(sum, Some(bound))
    }
}

/// The letters in any order.
pub fn jumbled(letters: &str) -> String {
    permutation(letters.len()).into_iter().map(|position| &letters[position..=position]).collect()
}

/// The product with a tensor that shares any of its dims and may add one, summed over any of the dims.
pub fn dot(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let mut shape = x.shape();
    let rank = shape.len();
    let unshared = if one_in(2) { (0..rank.saturating_sub(1)).collect() } else { some_dims(rank) };
    if !one_in(4) {
        shape.push(generator.size(extent()));
    }
    let letters = &"abcdefghijklmnop"[..shape.len()];
    let summed = some_dims(if one_in(8) { shape.len() } else { rank });
    let kept: String =
        letters.char_indices().filter(|(dim, _)| !summed.contains(dim)).map(|(_, letter)| letter).collect();
    let (other, result) = (collapsed(&shape, &unshared), collapsed(&shape, &summed));
    if !generator.affords(&other) || !generator.affords(&result) || volume(&shape) > 16 * generator.budget {
        return None;
    }
    let other = generator.operand(pick(&[DType::F32, DType::F32, DType::BF16]), &other);
    let kept = if one_in(3) { jumbled(&kept) } else { kept };
    Some(Product::new([(x, &letters[..rank]), (other, letters)], &kept).exact(float_for(x)))
}
