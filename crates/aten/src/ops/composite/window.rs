//! Convolution and pooling, by their number of dims.

use super::prelude::*;
use crate::sliding::per_dim;

/// Applies `layer` to a batch of one, if the input has only its channels and `rank` more dims.
fn batched(input: Tensor, rank: usize, layer: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<Tensor> {
    if input.rank() == rank + 1 {
        return Ok(call!(squeeze.dim(layer(call!(unsqueeze(input, 0)))?, 0)));
    }
    ensure!(input.rank() == rank + 2, Runtime, "the input must have {} or {} dims", rank + 1, rank + 2);
    layer(input)
}

/// The padding that "valid" or "same" stands for. An odd total puts one more zero at the input's end.
fn named_padding(
    input: Tensor,
    weight: Tensor,
    [stride, dilation]: [&[i64]; 2],
    name: &str,
) -> Result<(Tensor, Vec<i64>)> {
    if name == "valid" {
        return Ok((input, vec![0]));
    }
    ensure!(name == "same", Runtime, "the padding must be \"valid\" or \"same\"");
    ensure!(stride.iter().all(|&step| step == 1), Runtime, "padding=\"same\" takes no stride");
    ensure!(weight.rank() == input.rank(), Runtime, "the input must have as many dims as the weight");
    let dilation = per_dim("dilation", dilation, weight.rank() - 2, 1)?;
    let totals: Vec<i64> =
        weight.shape()[2..].iter().zip(dilation).map(|(size, step)| (size.specialize() - 1) * step).collect();
    let odd: Vec<i64> = totals.iter().rev().flat_map(|total| [0, total % 2]).collect();
    let input = if odd.contains(&1) { call!(constant_pad_nd(input, odd)) } else { input };
    Ok((input, totals.iter().map(|total| total / 2).collect()))
}

macro_rules! convolutions {
    ($($rank:literal $ones:expr, $zeros:expr, $plain:ident $named:ident $transposed:ident.$overload:ident;)*) => {$(
        #[aten]
        fn $plain(
            input: Tensor,
            weight: Tensor,
            bias: Option<Tensor>,
            #[default($ones)] stride: Vec<i64>,
            #[default($zeros)] padding: Vec<i64>,
            #[default($ones)] dilation: Vec<i64>,
            #[default(1)] groups: i64,
        ) -> Result<Tensor> {
            batched(input, $rank, |input| {
                Ok(call!(convolution(input, weight, bias, stride, padding, dilation, false, [0], groups)))
            })
        }

        #[aten($plain.padding)]
        fn $named(
            input: Tensor,
            weight: Tensor,
            bias: Option<Tensor>,
            #[default($ones)] stride: Vec<i64>,
            #[default("valid")] padding: String,
            #[default($ones)] dilation: Vec<i64>,
            #[default(1)] groups: i64,
        ) -> Result<Tensor> {
            batched(input, $rank, |input| {
                let (input, padding) = named_padding(input, weight, [&stride, &dilation], &padding)?;
                $plain(input, weight, bias, stride, padding, dilation, groups)
            })
        }

        #[aten($transposed.$overload)]
        fn $transposed(
            input: Tensor,
            weight: Tensor,
            bias: Option<Tensor>,
            #[default($ones)] stride: Vec<i64>,
            #[default($zeros)] padding: Vec<i64>,
            #[default($zeros)] output_padding: Vec<i64>,
            #[default(1)] groups: i64,
            #[default($ones)] dilation: Vec<i64>,
        ) -> Result<Tensor> {
            batched(input, $rank, |input| {
                Ok(call!(convolution(input, weight, bias, stride, padding, dilation, true, output_padding, groups)))
            })
        }
    )*};
}
convolutions! {
    1 [1], [0], conv1d conv1d_named conv_transpose1d.default;
    2 [1, 1], [0, 0], conv2d conv2d_named conv_transpose2d.input;
    3 [1, 1, 1], [0, 0, 0], conv3d conv3d_named conv_transpose3d.input;
}

/// Pools a sequence as an image of one row.
fn as_one_row(x: Tensor, pool: impl FnOnce(Tensor) -> Result<[Tensor; 2]>) -> Result<[Tensor; 2]> {
    ensure!(matches!(x.rank(), 2 | 3), Runtime, "the input must have 2 or 3 dims");
    let [values, indices] = pool(call!(unsqueeze(x, -2)))?;
    Ok([call!(squeeze.dim(values, -2)), call!(squeeze.dim(indices, -2))])
}

#[aten]
fn max_pool1d_with_indices(
    x: Tensor,
    kernel_size: [i64; 1],
    #[default([])] stride: Vec<i64>,
    #[default([0])] padding: [i64; 1],
    #[default([1])] dilation: [i64; 1],
    #[default(false)] ceil_mode: bool,
) -> Result<[Tensor; 2]> {
    let stride = [&[1][..], if stride.is_empty() { &kernel_size[..] } else { &stride }].concat();
    let [kernel, padding, dilation] = [[1, kernel_size[0]], [0, padding[0]], [1, dilation[0]]];
    as_one_row(x, |x| {
        Ok(call_for!(_, max_pool2d_with_indices(x, kernel, stride, padding, dilation, ceil_mode)))
    })
}

macro_rules! max_pools {
    ($($name:ident $with_indices:ident $ones:expr, $zeros:expr;)*) => {$(
        #[aten]
        fn $name(
            x: Tensor,
            kernel_size: Vec<i64>,
            #[default([])] stride: Vec<i64>,
            #[default($zeros)] padding: Vec<i64>,
            #[default($ones)] dilation: Vec<i64>,
            #[default(false)] ceil_mode: bool,
        ) -> Result<Tensor> {
            Ok(call_for!([Tensor; 2], $with_indices(x, kernel_size, stride, padding, dilation, ceil_mode))[0])
        }
    )*};
}
max_pools! {
    max_pool1d max_pool1d_with_indices [1], [0];
    max_pool2d max_pool2d_with_indices [1, 1], [0, 0];
    max_pool3d max_pool3d_with_indices [1, 1, 1], [0, 0, 0];
}

#[aten]
fn adaptive_max_pool1d(x: Tensor, output_size: [Size; 1]) -> Result<[Tensor; 2]> {
    as_one_row(x, |x| Ok(call_for!(_, adaptive_max_pool2d(x, [Size::ONE, output_size[0].clone()]))))
}

/// Pooling to a single element is a mean.
fn pooled_whole(x: Tensor, output_size: &[Size]) -> Result<Option<Tensor>> {
    if !output_size.iter().all(|size| size.equals(1)) {
        return Ok(None);
    }
    let mean = call!(mean.dim(x, (1..=output_size.len() as i64).map(|n| -n).collect::<Vec<_>>(), true));
    mean.in_format(x.layout().suggested_format()).map(Some)
}

#[aten]
fn adaptive_avg_pool2d(x: Tensor, output_size: [Size; 2]) -> Result<Tensor> {
    pooled_whole(x, &output_size)?.map_or_else(|| Ok(call!(_adaptive_avg_pool2d(x, output_size))), Ok)
}

#[aten]
fn adaptive_avg_pool3d(x: Tensor, output_size: [Size; 3]) -> Result<Tensor> {
    pooled_whole(x, &output_size)?.map_or_else(|| Ok(call!(_adaptive_avg_pool3d(x, output_size))), Ok)
}

#[aten]
fn grid_sampler(
    input: Tensor,
    grid: Tensor,
    interpolation_mode: i64,
    padding_mode: i64,
    align_corners: bool,
) -> Result<Tensor> {
    Ok(match input.rank() {
        4 => call!(grid_sampler_2d(input, grid, interpolation_mode, padding_mode, align_corners)),
        _ => call!(grid_sampler_3d(input, grid, interpolation_mode, padding_mode, align_corners)),
    })
}
