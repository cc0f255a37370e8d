//! Operators on how a float or an integer is made up.

use primfuse_ir::{Binary, trace};

use super::prelude::*;

/// Euclid's algorithm.
#[aten(pointwise = Integers)]
fn gcd(x: Tensor, other: Tensor) -> Tensor {
    let [divisor] = formula("gcd", [x.abs(), other.abs()], |pair| {
        let unfinished = |pair: &[_]| Tensor::from(pair[0]).not_equal(0).value();
        [trace::repeat_while(&pair, unfinished, |pair| vec![pair[1].binary(Binary::Rem, pair[0]), pair[0]])
            [1]]
    });
    divisor
}
