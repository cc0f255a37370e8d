//! Winograd's F(2×2, 3×3): 16 products for each 2×2 outputs and pair of channels, where a direct convolution has 36.
//!
//! With a tile `d` of 4×4 inputs and a kernel `g`, the outputs are `Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A`. The transforms only add
//! and halve, so the error stays near that of the direct sum. Larger tiles would save more, and lose digits.

use std::array;

use super::matmul::contract;
use super::prelude::*;
use crate::sliding::Slide;

/// With fewer channels or outputs, the transforms cost more than they save.
const LEAST_CHANNELS: i64 = 32;
const LEAST_EXTENT: i64 = 4;

/// The weight has to be constant, since its transform is dearer than that of a small image.
pub fn pays(slides: &[Slide], weight: Tensor, extents: &[Size]) -> bool {
    weight.is_constant()
        && weight.dtype() == DType::F32
        && slides.len() == 2
        && slides.iter().all(|slide| (slide.kernel, slide.stride, slide.dilation) == (3, 1, 1))
        && (0..2).all(|dim| !weight.size(dim).less(LEAST_CHANNELS))
        && extents.iter().all(|extent| !extent.less(LEAST_EXTENT))
}

/// Applies a transform to the columns and then to the rows of a matrix of tensors, and stacks the results row by row.
fn both_ways<const N: usize, const M: usize>(
    element: impl Fn(i64, i64) -> Tensor,
    transform: fn([Tensor; N]) -> [Tensor; M],
) -> Tensor {
    let columns: [[Tensor; M]; N] =
        array::from_fn(|column| transform(array::from_fn(|row| element(row as i64, column as i64))));
    let rows = (0..M).flat_map(|row| transform(columns.map(|column| column[row])));
    Tensor::concat(&rows.map(|own| own.unsqueeze(0)).collect::<Vec<_>>(), 0)
}

/// The input and the result are `[batch, rows, columns, channels]`.
pub fn convolve(input: Tensor, weight: Tensor, slides: &[Slide], extents: &[Size]) -> Tensor {
    let tiles: Vec<Size> = extents.iter().map(|extent| extent.ceil_div(2)).collect();
    let tiling: Vec<Slide> = slides.iter().map(|&slide| Slide { kernel: 4, stride: 2, ..slide }).collect();
    let at = |x: Tensor, row: i64, column: i64| {
        let dims = [x.rank() - 2, x.rank() - 1];
        x.slice(dims[0], row, 1, 1).slice(dims[1], column, 1, 1).squeeze(&dims)
    };
    let windows = input.windows(&tiling, &tiles, 0);
    let inputs =
        both_ways(|row, column| at(windows, row, column), |[a, b, c, d]| [a - c, b + c, c - b, b - d]);
    let kernels = both_ways(
        |row, column| at(weight, row, column),
        |[a, b, c]| [a, (a + c + b) * 0.5, (a + c - b) * 0.5, c],
    );

    let kernels = (1..4).fold(kernels, Tensor::unsqueeze);
    let products =
        contract(inputs.unsqueeze(4), kernels, &[5]).expect("the factors were arranged to broadcast");
    let product = |row: i64, column: i64| products.slice(0, 4 * row + column, 1, 1).squeeze(&[0]);
    let outputs = both_ways(product, |[a, b, c, d]| [a + b + c, b - c - d]);

    let (batch, channels) = (input.size(0), weight.size(0));
    let by_tile = outputs
        .reshape(&[&[2.into(), 2.into()], &outputs.shape()[1..]].concat())
        .permute(&[2, 3, 0, 4, 1, 5]);
    let image = by_tile.reshape(&[batch, &tiles[0] * 2, &tiles[1] * 2, channels]);
    image.slice(1, 0, &extents[0], 1).slice(2, 0, &extents[1], 1)
}
