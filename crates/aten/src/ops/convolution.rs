//! Convolution of any rank. Its three products differ in which of input, weight and output they give.

use super::matmul::contract;
use super::prelude::*;
use super::view::unsqueeze;
use super::winograd;
use crate::layout;
use crate::shape::is_empty;
use crate::sliding::{Slide, per_dim, slides};

/// Activations are `[batch, spatial.., channels]`, and weights `[out, in / groups, kernel..]`. A transposed
/// convolution is the same with input and output swapped.
struct Convolution {
    slides: Vec<Slide>,
    groups: i64,
}

impl Convolution {
    fn rank(&self) -> usize {
        self.slides.len()
    }

    /// Sums over the last dims: one of channels or samples, and the spatial ones.
    fn contract(&self, a: Tensor, b: Tensor) -> Tensor {
        let summed: Vec<usize> = (a.rank() - self.rank() - 1..a.rank()).collect();
        contract(a, b, &summed).expect("the factors were arranged to broadcast")
    }

    /// Splits a dim of channels into `[groups, channels / groups]`.
    fn grouped(&self, x: Tensor, dim: usize) -> Tensor {
        let mut shape = x.shape();
        shape.splice(dim..=dim, [self.groups.into(), x.size(dim).floor_div(self.groups)]);
        x.reshape(&shape)
    }

    /// `[batch, spatial.., group, 1, in, kernel..]`, from windows.
    fn patches(&self, windows: Tensor) -> Tensor {
        let channels = windows.rank() - self.rank() - 1;
        self.grouped(windows, channels).unsqueeze(channels + 1)
    }

    /// Windows times a weight of `[.., group, out, in, kernel..]`.
    fn apply(&self, windows: Tensor, weight: Tensor) -> Tensor {
        let product = self.contract(self.patches(windows), weight);
        let group = product.rank() - 2;
        product.reshape(&[&product.shape()[..group], &[product.count(&[group, group + 1])]].concat())
    }

    fn output(&self, input: Tensor, weight: Tensor, extents: &[Size]) -> Tensor {
        if self.groups == 1 && winograd::pays(&self.slides, weight, extents) {
            return winograd::convolve(input, weight, &self.slides, extents);
        }
        self.apply(input.windows(&self.slides, extents, 0), self.grouped(weight, 0))
    }

    fn input(&self, output: Tensor, weight: Tensor, extents: &[Size]) -> Tensor {
        let weight = self.grouped(weight, 0).move_dim(1, 2);
        output.spread(&self.slides, extents, |windows, runs| self.apply(windows, weight.reaching(runs)))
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
        self.contract(patches.permute(&order), output.permute(&order)).unpermute(&kept).reshape(shape)
    }

    /// Whether eager gives the convolution to oneDNN. Its own kernels know no empty output, and in 3-D no
    /// channels-last.
    fn suits_onednn(&self, input: Tensor) -> bool {
        let wide = self.rank() > 1 && self.slides[self.rank() - 2..].iter().all(|slide| slide.kernel > 3);
        let leading: Size = input.shape().iter().take(4).product();
        let worthwhile = self.groups > 1 || wide || input.size(0).exceeds(1) || leading.exceeds(20480);
        input.dtype() == DType::F32 && worthwhile
    }

    /// Whether eager's results are channels-last: if either factor is, but a 1-D input is made contiguous first.
    fn is_channels_last(&self, input: Tensor, weight: Tensor) -> Result<bool> {
        let is_so = |factor: Tensor| factor.layout().suggested_format() != MemoryFormat::Contiguous;
        // Eager's own kernels look again, once gaps are closed. A weight of one column then has no format left.
        let is_column = || weight.numel().equals(weight.size(0)) && input.size(1).equals(1);
        let has_gaps = || !weight.layout().is_contiguous();
        let is_line_so = || Ok(input.layout().is_contiguous() && is_so(unsqueeze(input, 2)?));
        let is_plain = || match self.rank() {
            1 => is_line_so().map(|is_so| !is_so),
            _ => Ok(input.layout().is_contiguous() && !is_so(input)),
        };
        if is_column() && has_gaps() && is_plain()? && !self.suits_onednn(input) {
            return Ok(false);
        }
        Ok(match self.rank() {
            1 => is_so(unsqueeze(weight, 2)?) || is_line_so()?,
            rank => (is_so(input) || is_so(weight)) && (rank == 2 || self.suits_onednn(input)),
        })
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
    let convolution = Convolution { slides: slides(rank, [&kernel, stride, padding, dilation])?, groups };
    let output_padding = per_dim("output_padding", output_padding, rank, 0)?;
    let divisible = !weight.size(0).less(groups) && weight.size(0).modulo(groups).equals(0);
    ensure!(divisible, Runtime, "the weight's first dim must be a positive multiple of the {groups} groups");
    let mut channels = [weight.size(1) * groups, weight.size(0)];
    channels.rotate_left(transposed.into());
    let [expected, produced] = channels;
    ensure!(input.size(1).equals(&expected), Runtime, "the input must have {} channels", expected.hint());
    let no_samples = is_empty(&input.shape()[..2]);
    ensure!(no_samples || !input.is_empty(), Runtime, "only the batch and the channels may be empty");
    let mut shape = vec![input.size(0), if expected.equals(0) { expected } else { produced }];
    for (n, (slide, extent)) in convolution.slides.iter().zip(&input.shape()[2..]).enumerate() {
        let extent = if transposed {
            let fits = no_samples || output_padding[n] < slide.stride.max(slide.dilation);
            ensure!(fits, Runtime, "output_padding must be smaller than either stride or dilation");
            (extent - 1) * slide.stride + slide.reach() - 2 * slide.padding + output_padding[n]
        } else {
            slide.count(extent, false)
        };
        let may_be_empty = || transposed && (no_samples || convolution.suits_onednn(input));
        ensure!(
            extent.exceeds(0) || extent.equals(0) && may_be_empty(),
            Runtime,
            "the padded input is too small for the kernel in dim {}",
            n + 2
        );
        shape.push(extent);
    }
    Ok((convolution, shape))
}

fn stored(result: Tensor, channels_last: bool) -> Tensor {
    if channels_last {
        result.with_strides(layout::channels_last(&result.shape()))
    } else {
        result.contiguous()
    }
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
    let output = bias.map_or(output, |bias| output + bias).channels_to_front();
    Ok(stored(output, convolution.is_channels_last(input, weight)?))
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
    let channels_last = convolution.is_channels_last(input, weight)?;
    let zeros = |shape: &[Size]| Tensor::full(0, input.dtype(), shape);
    if is_empty(&shape) {
        let channels = if transposed { weight.size(1) * groups } else { weight.size(0) };
        return Ok([
            for_input.then(|| stored(zeros(&input.shape()), channels_last)),
            for_weight.then(|| match input.is_empty() {
                true => zeros(&weight.shape()).like(weight),
                false => stored(zeros(&weight.shape()), channels_last),
            }),
            for_bias.then(|| zeros(&[channels])),
        ]);
    }
    let (grad, data) = (grad_output.channels_to_back(), input.channels_to_back());
    let grad_input = for_input.then(|| {
        let product = if transposed { Convolution::output } else { Convolution::input };
        stored(product(&convolution, grad, weight, &data.spatial()).channels_to_front(), channels_last)
    });
    let grad_weight = for_weight.then(|| {
        let (input, output) = if transposed { (grad, data) } else { (data, grad) };
        stored(convolution.weight(input, output, &weight.shape()), channels_last)
    });
    let positions: Vec<usize> = (0..grad.rank() - 1).collect();
    Ok([grad_input, grad_weight, for_bias.then(|| grad.sum(&positions).squeeze(&positions))])
}
