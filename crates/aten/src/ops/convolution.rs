//! Convolution of any rank. Its three products differ in which of input, weight and output they give.

use super::prelude::*;
use crate::shape::{broadcast, is_empty};
use crate::sliding::{Slide, per_dim};

/// Activations are `[batch, spatial.., channels]`, and weights `[out, in / groups, kernel..]`. A transposed
/// convolution is the same with input and output swapped.
struct Convolution {
    slides: Vec<Slide>,
    groups: i64,
}

/// Sums the product over its last `summed` dims, after broadcasting.
fn contract(a: Tensor, b: Tensor, summed: usize) -> Tensor {
    let shape = broadcast(&a.shape(), &b.shape()).expect("the factors were arranged to broadcast");
    let dims: Vec<usize> = (shape.len() - summed..shape.len()).collect();
    let (dtype, wide) = (a.dtype(), computed(a.dtype()));
    if !dtype.is_float() {
        return (a * b).sum(&dims).squeeze(&dims);
    }
    let [a, b] = [a, b].map(|factor| factor.rounded().to(wide).expand(&shape).value());
    Tensor::from(a.dot(b, &dims)).to_unrounded(dtype)
}

impl Convolution {
    fn rank(&self) -> usize {
        self.slides.len()
    }

    /// Splits a dim of channels into `[groups, channels / groups]`.
    fn grouped(&self, x: Tensor, dim: usize) -> Tensor {
        let mut shape = x.shape();
        shape.splice(dim..=dim, [self.groups.into(), x.size(dim).floor_div(self.groups)]);
        x.reshape(&shape)
    }

    /// `[batch, spatial.., group, 1, in, kernel..]`, from windows.
    fn patches(&self, windows: Tensor) -> Tensor {
        self.grouped(windows, self.rank() + 1).unsqueeze(self.rank() + 2)
    }

    /// Windows times a weight of `[group, out, in, kernel..]`.
    fn apply(&self, windows: Tensor, weight: Tensor) -> Tensor {
        let shape = [&windows.shape()[..=self.rank()], &[weight.count(&[0, 1])]].concat();
        contract(self.patches(windows), weight, self.rank() + 1).reshape(&shape)
    }

    fn output(&self, input: Tensor, weight: Tensor, extents: &[Size]) -> Tensor {
        self.apply(input.windows(&self.slides, extents, 0), self.grouped(weight, 0))
    }

    fn input(&self, output: Tensor, weight: Tensor, extents: &[Size]) -> Tensor {
        let weight = self.grouped(weight, 0).move_dim(1, 2);
        output.spread(&self.slides, extents, |windows, taps| {
            let dims = taps.iter().zip(3..);
            self.apply(
                windows,
                dims.fold(weight, |part, (taps, dim)| part.slice(dim, taps.first, taps.count, taps.step)),
            )
        })
    }

    fn weight(&self, input: Tensor, output: Tensor, shape: &[Size]) -> Tensor {
        let rank = self.rank();
        let patches = self.patches(input.windows(&self.slides, &output.spatial(), 0));
        let output = self.grouped(output, rank + 1);
        let output = output.reshape(&[output.shape(), vec![Size::ONE; rank + 1]].concat());
        // The kept dims are `[group, out, in, kernel..]`. Whichever runs along the output's memory goes last.
        let depthwise = self.groups > 1 && shape[1].equals(1);
        let kept: Vec<usize> = if depthwise {
            (2..rank + 3).chain([1, 0]).collect()
        } else {
            [0].into_iter().chain(2..rank + 3).chain([1]).collect()
        };
        let order: Vec<usize> = kept.iter().map(|dim| dim + rank + 1).chain(0..=rank).collect();
        contract(patches.permute(&order), output.permute(&order), rank + 1).unpermute(&kept).reshape(shape)
    }
}

/// Checks a call, and gives the shape of its result.
fn check(
    input: Tensor,
    weight: Tensor,
    [stride, padding, dilation, output_padding]: [&[i64]; 4],
    transposed: bool,
    groups: i64,
) -> Result<(Convolution, Vec<Size>)> {
    ensure!((3..=5).contains(&weight.rank()), Runtime, "the weight must have 3, 4 or 5 dims");
    ensure!(input.rank() == weight.rank(), Runtime, "the input must have as many dims as the weight");
    ensure!(groups > 0, Runtime, "groups must be positive");
    ensure!(input.dtype() == weight.dtype(), Runtime, "the input and the weight must have one dtype");
    Promotion::Numbers.apply(input.dtype())?;
    let rank = weight.rank() - 2;
    let kernel: Vec<i64> = weight.shape()[2..].iter().map(Ask::specialize).collect();
    let (kernel, stride) =
        (per_dim("the kernel size", &kernel, rank, 1)?, per_dim("stride", stride, rank, 1)?);
    let (padding, dilation) =
        (per_dim("padding", padding, rank, 0)?, per_dim("dilation", dilation, rank, 1)?);
    let output_padding = per_dim("output_padding", output_padding, rank, 0)?;
    let divisible = !weight.size(0).less(groups) && weight.size(0).modulo(groups).equals(0);
    ensure!(divisible, Runtime, "the weight's first dim must be a positive multiple of the {groups} groups");
    let mut channels = [weight.size(1) * groups, weight.size(0)];
    channels.rotate_left(transposed.into());
    let [expected, produced] = channels;
    ensure!(input.size(1).equals(&expected), Runtime, "the input must have {} channels", expected.hint());
    let no_samples = is_empty(&input.shape()[..2]);
    ensure!(no_samples || !input.is_empty(), Runtime, "only the batch and the channels may be empty");
    let (mut slides, mut shape) =
        (Vec::new(), vec![input.size(0), if expected.equals(0) { expected } else { produced }]);
    for (n, extent) in input.shape()[2..].iter().enumerate() {
        let slide =
            Slide { kernel: kernel[n], stride: stride[n], padding: padding[n], dilation: dilation[n] };
        let extent = if transposed {
            let fits = no_samples || output_padding[n] < slide.stride.max(slide.dilation);
            ensure!(fits, Runtime, "output_padding must be smaller than either stride or dilation");
            (extent - 1) * slide.stride + slide.reach() - 2 * slide.padding + output_padding[n]
        } else {
            slide.count(extent, false)
        };
        let least = i64::from(!(transposed && no_samples));
        ensure!(
            !extent.less(least),
            Runtime,
            "the padded input is too small for the kernel in dim {}",
            n + 2
        );
        slides.push(slide);
        shape.push(extent);
    }
    Ok((Convolution { slides, groups }, shape))
}

/// Channels-last if either factor is.
fn result_format(input: Tensor, weight: Tensor) -> MemoryFormat {
    let formats = [input, weight].map(|factor| factor.layout().suggested_format());
    formats.into_iter().find(|&format| format != MemoryFormat::Contiguous).unwrap_or(MemoryFormat::Contiguous)
}

#[aten]
fn convolution(
    input: Tensor,
    weight: Tensor,
    bias: Option<Tensor>,
    stride: Vec<i64>,
    padding: Vec<i64>,
    dilation: Vec<i64>,
    transposed: bool,
    output_padding: Vec<i64>,
    groups: i64,
) -> Result<Tensor> {
    let (convolution, shape) =
        check(input, weight, [&stride, &padding, &dilation, &output_padding], transposed, groups)?;
    if let Some(bias) = bias {
        let channels = if transposed { weight.size(1) * groups } else { weight.size(0) };
        let fits = same_sizes(&bias.shape(), &[channels]);
        ensure!(fits, Runtime, "the bias must have one element for each output channel");
        ensure!(bias.dtype() == input.dtype(), Runtime, "the input and the bias must have one dtype");
    }
    if is_empty(&shape) {
        return Ok(Tensor::full(0, input.dtype(), &shape));
    }
    let product = if transposed { Convolution::input } else { Convolution::output };
    let output = product(&convolution, input.channels_to_back(), weight, &shape[2..]);
    bias.map_or(output, |bias| output + bias).channels_to_front().in_format(result_format(input, weight))
}

#[aten]
fn convolution_backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    _bias_sizes: Option<Vec<Size>>,
    stride: Vec<i64>,
    padding: Vec<i64>,
    dilation: Vec<i64>,
    transposed: bool,
    output_padding: Vec<i64>,
    groups: i64,
    output_mask: [bool; 3],
) -> Result<[Option<Tensor>; 3]> {
    let (convolution, shape) =
        check(input, weight, [&stride, &padding, &dilation, &output_padding], transposed, groups)?;
    Promotion::Floats.apply(input.dtype())?;
    grad_output.check_like("grad_output", input.dtype(), &shape)?;
    let [for_input, for_weight, for_bias] = output_mask;
    let zeros = |shape: &[Size]| Tensor::full(0, input.dtype(), shape);
    if is_empty(&shape) {
        let channels = if transposed { weight.size(1) * groups } else { weight.size(0) };
        return Ok([
            for_input.then(|| zeros(&input.shape())),
            for_weight.then(|| zeros(&weight.shape()).like(weight)),
            for_bias.then(|| zeros(&[channels])),
        ]);
    }
    let (grad, data, format) =
        (grad_output.channels_to_back(), input.channels_to_back(), result_format(input, weight));
    let grad_input = for_input.then(|| {
        let product = if transposed { Convolution::output } else { Convolution::input };
        product(&convolution, grad, weight, &data.spatial()).channels_to_front().in_format(format)
    });
    let grad_weight = for_weight.then(|| {
        let (input, output) = if transposed { (grad, data) } else { (data, grad) };
        convolution.weight(input, output, &weight.shape()).in_format(format)
    });
    let positions: Vec<usize> = (0..grad.rank() - 1).collect();
    Ok([
        grad_input.transpose()?,
        grad_weight.transpose()?,
        for_bias.then(|| grad.sum(&positions).squeeze(&positions)),
    ])
}
