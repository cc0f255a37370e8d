//! Sampling an image at the points of a grid, and the grids of affine maps.
//!
//! Eager's 2-D kernel is vector code and its 3-D kernel is not. They round positions differently and part on NaN.
//! Both compute positions in the input's dtype. For 16-bit floats that is followed only where it decides which pixel
//! is nearest, and the blending modes keep float32.

use primfuse_ir::{Binary, Coordinate};

use super::filter::Filter;
use super::prelude::*;
use crate::shape::{is_empty, replaced};

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Zeros,
    Border,
    Reflection,
}

/// Tensors here broadcast to `[batch, channels, taps.., points]`, with a dim of taps for each of the image's.
struct Sampler {
    input: Tensor,
    grid: Tensor,
    /// None for the nearest pixel.
    filter: Option<Filter>,
    padding: Padding,
    align_corners: bool,
}

/// The pixels that each point reads along one dim.
struct Reads {
    positions: Tensor,
    inside: Tensor,
    weights: Tensor,
    /// The derivative of the weights by the position, and of the position by the grid's coordinate.
    slopes: Tensor,
    stretch: Tensor,
}

impl Sampler {
    fn new(input: Tensor, grid: Tensor, rank: usize, modes: [i64; 2], align_corners: bool) -> Result<Self> {
        let ranked = input.rank() == rank + 2 && grid.rank() == rank + 2;
        ensure!(ranked, Runtime, "the input and the grid must have {} dims", rank + 2);
        ensure!(
            input.size(0).equals(grid.size(0)),
            Runtime,
            "the input and the grid must have one batch size"
        );
        ensure!(
            grid.size(rank + 1).equals(rank as i64),
            Runtime,
            "the grid's last dim must have size {rank}"
        );
        ensure!(!is_empty(&input.shape()[2..]), Runtime, "a sampled dim must not be empty");
        Promotion::Floats.apply(input.dtype())?;
        ensure!(grid.dtype() == input.dtype(), Runtime, "the input and the grid must have one dtype");
        ensure!(modes.iter().all(|mode| (0..3).contains(mode)), Runtime, "the modes must be 0, 1 or 2");
        let filter = [Some(Filter::Linear), None, Some(Filter::Cubic)][modes[0] as usize];
        let padding = [Padding::Zeros, Padding::Border, Padding::Reflection][modes[1] as usize];
        let grid = if filter.is_some() { grid.to(computed(grid.dtype())) } else { grid };
        Ok(Self { input, grid, filter, padding, align_corners })
    }

    fn rank(&self) -> usize {
        self.input.rank() - 2
    }

    fn tap_dims(&self) -> Vec<usize> {
        (2..self.rank() + 2).collect()
    }

    fn output_shape(&self) -> Vec<Size> {
        [&self.input.shape()[..2], &self.grid.shape()[1..=self.rank()]].concat()
    }

    /// The values at each point, with this many channels, as `[batch, channels, ones.., points]`.
    fn at_points(&self, x: Tensor, channels: Size) -> Tensor {
        let points = self.grid.shape()[1..=self.rank()].iter().product();
        x.reshape(&[vec![x.size(0), channels], vec![Size::ONE; self.rank()], vec![points]].concat())
    }

    /// `[batch, channels, pixels]`.
    fn planes(&self) -> Tensor {
        self.input.reshape(&[self.input.size(0), self.input.size(1), self.input.count(&self.tap_dims())])
    }

    fn float(&self, size: &Size) -> Tensor {
        Tensor::from(size).to(self.grid.dtype())
    }

    /// How many pixels the coordinates from -1 to 1 span.
    fn span(&self, extent: &Size) -> Size {
        extent - i64::from(self.align_corners)
    }

    /// The mirror image between the edges, and whether it is reversed.
    fn reflected(&self, position: Tensor, extent: &Size) -> (Tensor, Tensor) {
        if self.span(extent).equals(0) {
            return (Tensor::full(0, position.dtype(), &position.shape()), false.into());
        }
        let (low, span) = (if self.align_corners { 0.0 } else { -0.5 }, self.float(&self.span(extent)));
        let offset = (position - low).rounded();
        let turns = |period: Tensor| (offset.abs() / period).rounded().trunc();
        let (rest, mirrored, flipped) = if self.rank() == 2 {
            let rest = multiply_add(-turns(span * 2), span * 2, offset.abs());
            let mirrored = (span * 2 - rest).rounded();
            (rest, mirrored, rest.gt(mirrored))
        } else {
            let rest = offset.abs() % span;
            (rest, (span - rest).rounded(), (turns(span).to(DType::I32) & 1).equal(1))
        };
        ((flipped.select(mirrored, rest) + low).rounded(), flipped ^ offset.lt(0))
    }

    /// The position that stands for this one under the padding, and its derivative. NaN stays.
    fn confined(&self, position: Tensor, extent: &Size) -> (Tensor, Tensor) {
        let (position, reversed) = match self.padding {
            Padding::Zeros => return (position, 1.into()),
            Padding::Border => (position, false.into()),
            Padding::Reflection => self.reflected(position, extent),
        };
        let last = self.float(&(extent - 1));
        let slope = (position.le(0) | position.ge(last)).select(0, reversed.select(-1, 1));
        (position.clamp(0, last), slope.to(position.dtype()))
    }

    /// Under padding, NaN stands for an edge.
    fn without_nan(&self, position: Tensor, extent: &Size) -> Tensor {
        match self.padding {
            Padding::Zeros => position,
            _ => {
                position.is_nan().select(self.float(&((extent - 1) * i64::from(self.rank() == 3))), position)
            }
        }
    }

    fn reads(&self, n: usize, backward: bool) -> Reads {
        let (rank, extent) = (self.rank(), &self.input.size(n + 2));
        let coordinate = self.at_points(self.grid.slice(rank + 1, (rank - 1 - n) as i64, 1, 1), Size::ONE);
        let (shifted, half) = ((coordinate + 1).rounded(), self.float(&self.span(extent)) / 2);
        let position = match (self.align_corners, rank) {
            (true, _) => (shifted * half).rounded(),
            (false, 2) => multiply_add(shifted, half, (-0.5).into()),
            (false, _) => ((shifted * half).rounded() - 0.5).rounded(),
        };
        // A cubic pads each pixel that it reads, and the others pad the point.
        let is_cubic = self.filter == Some(Filter::Cubic);
        let (mut position, slope) =
            if is_cubic { (position, 1.into()) } else { self.confined(position, extent) };
        if !is_cubic && (!backward || rank == 2 && self.filter.is_none()) {
            position = self.without_nan(position, extent);
        }
        let (mut pixels, weights, slopes) = match self.filter {
            None => (position.round(), 1.into(), 0.into()),
            Some(filter) => {
                let (offsets, fraction) =
                    (filter.offsets().along(n + 2, rank + 3), position - position.floor());
                (
                    position.floor() + offsets,
                    filter.weight(offsets, fraction),
                    filter.slope(offsets, fraction),
                )
            }
        };
        if is_cubic {
            pixels = self.without_nan(self.confined(pixels.rounded(), extent).0, extent);
        }
        let pixels = pixels.unrounded_value().convert(computed(pixels.dtype()));
        let positions = Tensor::from(pixels).to(index_dtype(&self.planes().size(2)));
        let inside = positions.ge(0) & positions.lt(extent);
        Reads { positions, inside, weights, slopes, stretch: half * slope }
    }

    /// The reads along each dim, each tap's index in its plane, and whether it is in the image.
    fn taps(&self, backward: bool) -> (Vec<Reads>, Tensor, Tensor) {
        let reads: Vec<Reads> = (0..self.rank()).map(|n| self.reads(n, backward)).collect();
        let (mut index, mut inside) = (reads[0].positions, reads[0].inside);
        for (next, dim) in reads[1..].iter().zip(3..) {
            (index, inside) = (index * &self.input.size(dim) + next.positions, inside & next.inside);
        }
        (
            reads,
            index.tabulated().expand(&replaced(&index.shape(), 1, self.input.size(1))),
            inside.tabulated(),
        )
    }

    /// Sums the products over the taps. Outside the image the value is zero, which a weight of NaN spoils unless
    /// eager skips the tap.
    fn blend(&self, values: Tensor, weights: Tensor, inside: Tensor) -> Tensor {
        let skips = self.rank() == 3 && self.filter == Some(Filter::Linear);
        let terms = inside.select(values, 0) * if skips { inside.select(weights, 0) } else { weights };
        terms.arranged(self.input.layout().suggested_format(), |terms, first| {
            terms.sum(&(first..first + self.rank()).collect::<Vec<_>>())
        })
    }

    fn forward(&self) -> Tensor {
        let shape = self.output_shape();
        if is_empty(&shape) {
            return Tensor::full(0, self.input.dtype(), &shape);
        }
        let (reads, index, inside) = self.taps(false);
        self.blend(self.planes().gather(&IN_PLANE, &[index]), product(&reads, None).tabulated(), inside)
            .to(self.input.dtype())
            .reshape(&shape)
    }

    fn backward(&self, grad: Tensor, for_input: bool) -> Result<[Option<Tensor>; 2]> {
        let (shape, rank) = (self.output_shape(), self.rank());
        ensure!(same_sizes(&grad.shape(), &shape), Value, "grad_output must be of size {:?}", hints(&shape));
        grad.check_like("grad_output", self.input.dtype(), &shape)?;
        let zeros = |like: Tensor| Tensor::full(0, grad.dtype(), &like.shape());
        if is_empty(&shape) {
            return Ok([for_input.then(|| zeros(self.input)), Some(zeros(self.grid))]);
        }
        let ((reads, index, inside), grad) = (self.taps(true), self.at_points(grad, grad.size(1)));
        let grad_input = for_input.then(|| {
            let shares = inside.select(grad * product(&reads, None).tabulated(), 0);
            zeros(self.planes())
                .scatter(shares, &IN_PLANE, &[index], Some(Binary::Add))
                .reshape(&self.input.shape())
        });
        if self.filter.is_none() {
            return Ok([grad_input, Some(zeros(self.grid))]);
        }
        let pulls = (self.planes().gather(&IN_PLANE, &[index]) * grad).sum(&[1]);
        let along = |n: usize| {
            let slope = self.blend(pulls, product(&reads, Some(n)), inside) * reads[n].stretch;
            slope.to(grad.dtype()).reshape(&replaced(&self.grid.shape(), rank + 1, 1))
        };
        Ok([grad_input, Some(Tensor::concat(&(0..rank).rev().map(along).collect::<Vec<_>>(), rank + 1))])
    }
}

const IN_PLANE: [Coordinate; 3] = [Coordinate::Dim(0), Coordinate::Dim(1), Coordinate::Operand(1)];

/// Fused in eager's vector code, except for 16-bit floats.
fn multiply_add(a: Tensor, b: Tensor, c: Tensor) -> Tensor {
    if a.dtype().is_half() { ((a * b).rounded() + c).rounded() } else { a.fma(b, c) }
}

/// Each tap's weight, or its derivative along one dim.
fn product(reads: &[Reads], derivative: Option<usize>) -> Tensor {
    let factor = |n: usize| if derivative == Some(n) { reads[n].slopes } else { reads[n].weights };
    (1..reads.len()).fold(factor(0), |all, n| all * factor(n))
}

macro_rules! sampling {
    ($($rank:literal $forward:ident $backward:ident),*) => {$(
        #[aten]
        fn $forward(
            input: Tensor,
            grid: Tensor,
            interpolation_mode: i64,
            padding_mode: i64,
            align_corners: bool,
        ) -> Result<Tensor> {
            Ok(Sampler::new(input, grid, $rank, [interpolation_mode, padding_mode], align_corners)?.forward())
        }

        #[aten]
        fn $backward(
            grad_output: Tensor,
            input: Tensor,
            grid: Tensor,
            interpolation_mode: i64,
            padding_mode: i64,
            align_corners: bool,
            output_mask: [bool; 2],
        ) -> Result<[Option<Tensor>; 2]> {
            Sampler::new(input, grid, $rank, [interpolation_mode, padding_mode], align_corners)?
                .backward(grad_output, output_mask[0])
        }
    )*};
}

sampling! { 2 grid_sampler_2d grid_sampler_2d_backward, 3 grid_sampler_3d grid_sampler_3d_backward }

/// The coordinates of the pixels' centres along a dim, counted from the nearer end as `linspace` does.
fn centres(extent: &Size, dtype: DType, align_corners: bool) -> Tensor {
    if !extent.exceeds(1) {
        return Tensor::full(0, dtype, std::slice::from_ref(extent));
    }
    let (pixels, last) = (Tensor::iota(index_dtype(extent), extent.clone()), &(extent - 1));
    let step = 2 / Tensor::from(last).to(if dtype.is_float() { computed(dtype) } else { DType::F64 });
    let corners =
        pixels.lt(&extent.floor_div(2)).select(step.fma(pixels, -1), step.fma(pixels - last, 1)).to(dtype);
    if align_corners { corners } else { ((corners * last).rounded() / extent).rounded() }
}

#[aten]
fn affine_grid_generator(theta: Tensor, size: Vec<Size>, align_corners: bool) -> Result<Tensor> {
    ensure!(size.len() == 4 || size.len() == 5, Runtime, "size must have 4 or 5 elements");
    check_extents(&size)?;
    let (rank, dtype) = (size.len() - 2, Promotion::Numbers.apply(theta.dtype())?);
    theta.check_like("theta", dtype, &[size[0].clone(), (rank as i64).into(), (rank as i64 + 1).into()])?;
    let column = |n: usize| {
        let shape = [vec![size[0].clone()], vec![Size::ONE; rank], vec![theta.size(1)]].concat();
        theta.slice(2, n as i64, 1, 1).reshape(&shape)
    };
    Ok((0..rank).rev().fold(column(rank), |sum, n| {
        centres(&size[rank + 1 - n], dtype, align_corners).along(rank - n, rank + 2).fma(column(n), sum)
    }))
}
