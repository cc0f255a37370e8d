//! Resizing, one dim at a time. `filter` says what each output reads.

use super::filter::{Axis, Filter};
use super::prelude::*;
use crate::shape::{inserted, is_empty, replaced};
use crate::taps::Taps;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest { exact: bool },
    Plain(Filter),
    Antialiased(Filter),
    Area,
}

struct Resize {
    mode: Mode,
    axes: Vec<Axis>,
}

fn known(factor: Scalar) -> Result<f64> {
    let known = factor.specialize().map(|literal| literal.to_f64());
    known.ok_or_else(|| error!(Unsupported, "the scale factor is only known at run time"))
}

impl Resize {
    fn new(mode: Mode, sizes: [&[Size]; 2], align_corners: bool, factors: &[Option<Scalar>]) -> Result<Self> {
        let ([input, output], rank) = (sizes, factors.len());
        ensure!(output.len() == rank, Runtime, "output_size must have {rank} elements");
        ensure!(input.len() == rank + 2, Runtime, "the input must have {} dims", rank + 2);
        let filled = input[2..].iter().chain(output).all(|extent| extent.exceeds(0));
        ensure!(filled, Runtime, "cannot resize {:?} to {:?}", hints(&input[2..]), hints(output));
        let axis = |n: usize| {
            let factor = factors[n].map(known).transpose()?.filter(|&factor| factor > 0.0);
            Ok(Axis { input: input[n + 2].clone(), output: output[n].clone(), factor, align_corners })
        };
        Ok(Self { mode, axes: (0..rank).map(axis).collect::<Result<_>>()? })
    }

    /// For the `.vec` overloads, which take either the size or the factors.
    fn by_either(
        mode: Mode,
        x: Tensor,
        rank: usize,
        size: Option<Vec<Size>>,
        align_corners: bool,
        factors: Option<Vec<Scalar>>,
    ) -> Result<Self> {
        ensure!(x.rank() == rank + 2, Runtime, "the input must have {} dims", rank + 2);
        let scaled = |(extent, &factor): (&Size, &Scalar)| {
            let factor = known(factor)?;
            // With a few bits after the point, the product is exact and the size can stay symbolic.
            let eighths = factor * 8.0;
            Ok(if eighths.fract() == 0.0 && eighths.abs() < 1e6 {
                (extent * eighths as i64).floor_div(8)
            } else {
                ((extent.specialize() as f64 * factor) as i64).into()
            })
        };
        let (size, factors): (Vec<Size>, Vec<_>) = match (size, factors) {
            (Some(size), None) => (size, vec![None; rank]),
            (None, Some(factors)) => {
                ensure!(factors.len() == rank, Runtime, "scale_factors must have {rank} elements");
                let size = x.shape()[2..].iter().zip(&factors).map(scaled).collect::<Result<_>>()?;
                (size, factors.into_iter().map(Some).collect())
            }
            _ => bail!(Runtime, "give exactly one of output_size and scale_factors"),
        };
        Self::new(mode, [&x.shape(), &size], align_corners, &factors)
    }

    fn keeps_size(&self) -> bool {
        self.axes.iter().all(Axis::keeps_size)
    }

    /// The dims from `first` on, with their axes. The last is slowest, so it goes where there are the fewest rows.
    fn passes(&self, first: usize) -> Vec<(usize, &Axis)> {
        let mut passes: Vec<_> = (first..).zip(&self.axes).collect();
        if !self.axes[0].shrinks_or_stays() {
            passes.reverse();
        }
        passes
    }

    fn taps(&self, axis: &Axis, dtype: DType) -> Taps {
        match self.mode {
            Mode::Plain(filter) => axis.plain(filter, dtype),
            Mode::Antialiased(filter) => axis.antialiased(filter, dtype),
            _ if self.axes.iter().all(Axis::shrinks_or_stays) => axis.areas(dtype),
            _ => axis.area_pairs(dtype),
        }
    }

    /// Whether eager's separable kernels make a pass along the axis.
    fn needs_pass(&self, axis: &Axis) -> bool {
        !axis.keeps_size() || self.mode == Mode::Area && axis.factor.is_some_and(|factor| factor != 1.0)
    }

    fn check_dtype(&self, dtype: DType, takes_bytes: bool) -> Result<()> {
        let takes_halves = matches!(self.mode, Mode::Nearest { .. } | Mode::Plain(_));
        let fits =
            dtype.is_float() && (takes_halves || !dtype.is_half()) || takes_bytes && dtype == DType::U8;
        ensure!(fits, NotImplemented, "not implemented for {dtype}");
        Ok(())
    }

    /// Eager's two kernels round positions differently, and it chooses between them by their speed.
    fn nearest(&self, x: Tensor, exact: bool) -> Tensor {
        let packed = || x.size(1).exceeds(3) && x.layout().is_channels_last();
        let is_direct = || match &self.axes[..] {
            [_] => false,
            [height, width] => packed() || !(&height.output + &width.output).exceeds(128),
            _ => packed(),
        };
        let dtype = if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let positions = |axis: &Axis| {
            if is_direct() { axis.nearest_directly(exact) } else { axis.nearest(exact, dtype) }.tabulated()
        };
        x.arranged(x.layout().suggested_format(), |x, first| match first {
            1 => x.picked(first, &self.axes.iter().map(positions).collect::<Vec<_>>()),
            _ => self.passes(first).into_iter().fold(x, |x, (dim, axis)| x.picked(dim, &[positions(axis)])),
        })
    }

    fn floats(&self, x: Tensor) -> Tensor {
        let taps = |axis: &Axis| self.taps(axis, computed(x.dtype()));
        x.arranged(x.layout().suggested_format(), |x, first| {
            if first == 1 && self.mode == LINEAR {
                return Taps::apply_together(&self.axes.iter().map(taps).collect::<Vec<_>>(), x, first, &[]);
            }
            let needed = |axis: &Axis| matches!(self.mode, Mode::Plain(_)) || self.needs_pass(axis);
            let passes = self.passes(first).into_iter().filter(|(_, axis)| needed(axis));
            passes.fold(x, |x, (dim, axis)| taps(axis).apply(x, dim))
        })
    }

    /// Each pass rounds, so their order is eager's.
    fn bytes(&self, x: Tensor) -> Tensor {
        let passes = self.axes.iter().enumerate().rev().filter(|(_, axis)| self.needs_pass(axis));
        passes.fold(x, |x, (n, axis)| {
            let (taps, peaks) = match self.mode {
                Mode::Plain(filter) => axis.merged(filter),
                _ => {
                    let taps = self.taps(axis, DType::F64);
                    (taps, taps.weights)
                }
            };
            taps.apply_to_bytes(x, n + 2, peaks.amax(&[0, 1]).squeeze(&[0, 1]))
        })
    }

    fn forward(&self, x: Tensor) -> Result<Tensor> {
        ensure!(!x.size(1).equals(0), Runtime, "only the batch may be empty");
        for axis in self.axes.iter().filter(|_| self.mode == Mode::Area) {
            let product = |factor: f64| (Tensor::from(&axis.input) * factor).floor();
            let fits = axis.factor.map_or(true.into(), |factor| product(factor).equal(&axis.output));
            require(fits, || error!(Runtime, "the output size must be floor(input size * scale)"))?;
        }
        let is_separable = matches!(self.mode, Mode::Antialiased(_) | Mode::Area);
        if (is_separable || x.dtype() == DType::U8 && matches!(self.mode, Mode::Plain(_)) && x.rank() == 4)
            && self.keeps_size()
        {
            return x.in_format(output_format(x, self.mode));
        }
        self.check_dtype(x.dtype(), x.rank() == 4 || matches!(self.mode, Mode::Nearest { .. }))?;
        let resized = match self.mode {
            Mode::Nearest { exact } => self.nearest(x, exact),
            _ if x.dtype() == DType::U8 => self.bytes(x),
            _ => self.floats(x),
        };
        resized.to(x.dtype()).in_format(output_format(x, self.mode))
    }

    fn backward(&self, grad: Tensor, input_size: &[Size]) -> Result<Tensor> {
        let outputs = self.axes.iter().map(|axis| axis.output.clone());
        let shape: Vec<Size> = input_size[..2].iter().cloned().chain(outputs).collect();
        grad.check_like("grad_output", grad.dtype(), &shape)?;
        self.check_dtype(grad.dtype(), false)?;
        let pass = |grad: Tensor, (dim, axis): (usize, &Axis)| match (self.mode, axis.repeats()) {
            (Mode::Nearest { .. }, Some(times)) => {
                let shape = inserted(&replaced(&grad.shape(), dim, &axis.input), dim + 1, times);
                let copy = |n: i64| grad.reshape(&shape).slice(dim + 1, n, 1, 1);
                (1..times).fold(copy(0), |sum, n| sum + copy(n)).squeeze(&[dim + 1])
            }
            (Mode::Nearest { exact }, None) => {
                grad.deposited(dim, axis.nearest_directly(exact).tabulated(), &axis.input)
            }
            _ => self.taps(axis, computed(grad.dtype())).spread(grad, dim, &axis.input),
        };
        let sums = match self.mode {
            _ if is_empty(&shape) => Tensor::full(0, grad.dtype(), input_size),
            Mode::Plain(Filter::Cubic) if self.keeps_size() => grad,
            _ => grad.arranged(grad.layout().suggested_format(), |sums, first| {
                self.passes(first).into_iter().rev().fold(sums, pass).to(grad.dtype())
            }),
        };
        match self.mode {
            Mode::Plain(Filter::Linear) | Mode::Antialiased(Filter::Linear) => {
                sums.in_format(grad.layout().suggested_format())
            }
            Mode::Nearest { .. } if grad.rank() == 4 => sums.in_format(grad.layout().suggested_format()),
            _ => Ok(sums.contiguous()),
        }
    }
}

/// Where pixels are blended, a single uint8 image counts as channels-last whatever the stride of its batch.
fn output_format(x: Tensor, mode: Mode) -> MemoryFormat {
    let mut layout = x.layout();
    if !matches!(mode, Mode::Nearest { .. }) && x.dtype() == DType::U8 && x.rank() == 4 && x.size(0).equals(1)
    {
        let spans = (1..4).map(|dim| &layout.shape[dim] * &layout.strides[dim]);
        layout.strides[0] = spans.fold(layout.strides[0].clone(), |widest, span| widest.maximum(span));
    }
    layout.suggested_format()
}

/// An operator, its `.vec` overload and its backward. They differ in the names of their last parameters.
macro_rules! resizing {
    ($mode:expr, $name:ident, $backward:tt, [$($corners:ident)?], [$($scale:ident),+]) => {
        #[aten]
        fn $name(x: Tensor, output_size: Vec<Size>, $($corners: bool,)? $($scale: Option<Scalar>),+) -> Result<Tensor> {
            Resize::new($mode, [&x.shape(), &output_size], false $(| $corners)?, &[$($scale),+])?.forward(x)
        }

        const _: () = {
            #[aten($name.vec)]
            fn by_either(
                input: Tensor,
                output_size: Option<Vec<Size>>,
                $($corners: bool,)?
                scale_factors: Option<Vec<Scalar>>,
            ) -> Result<Tensor> {
                let rank = [$(stringify!($scale)),+].len();
                Resize::by_either($mode, input, rank, output_size, false $(| $corners)?, scale_factors)?.forward(input)
            }
        };

        resizing!(@backward $mode, $backward, [$($corners)?], [$($scale),+]);
    };
    (@backward $mode:expr, _, $($unused:tt)*) => {};
    (@backward $mode:expr, $name:ident, [$($corners:ident)?], [$($scale:ident),+]) => {
        #[aten]
        fn $name(
            grad_output: Tensor,
            output_size: Vec<Size>,
            input_size: Vec<Size>,
            $($corners: bool,)?
            $($scale: Option<Scalar>),+
        ) -> Result<Tensor> {
            Resize::new($mode, [&input_size, &output_size], false $(| $corners)?, &[$($scale),+])?
                .backward(grad_output, &input_size)
        }
    };
}

const NEAREST: Mode = Mode::Nearest { exact: false };
const EXACT: Mode = Mode::Nearest { exact: true };
const LINEAR: Mode = Mode::Plain(Filter::Linear);

resizing! { NEAREST, upsample_nearest1d, upsample_nearest1d_backward, [], [scales] }
resizing! { NEAREST, upsample_nearest2d, upsample_nearest2d_backward, [], [scales_h, scales_w] }
resizing! { NEAREST, upsample_nearest3d, upsample_nearest3d_backward, [], [scales_d, scales_h, scales_w] }
resizing! { EXACT, _upsample_nearest_exact1d, _upsample_nearest_exact1d_backward, [], [scales] }
resizing! { EXACT, _upsample_nearest_exact2d, _upsample_nearest_exact2d_backward, [], [scales_h, scales_w] }
resizing! {
    EXACT, _upsample_nearest_exact3d, _upsample_nearest_exact3d_backward, [], [scales_d, scales_h, scales_w]
}
resizing! { LINEAR, upsample_linear1d, upsample_linear1d_backward, [align_corners], [scales] }
resizing! { LINEAR, upsample_bilinear2d, upsample_bilinear2d_backward, [align_corners], [scales_h, scales_w] }
resizing! {
    LINEAR, upsample_trilinear3d, upsample_trilinear3d_backward, [align_corners], [scales_d, scales_h, scales_w]
}
resizing! {
    Mode::Plain(Filter::Cubic), upsample_bicubic2d, upsample_bicubic2d_backward,
    [align_corners], [scales_h, scales_w]
}
resizing! {
    Mode::Antialiased(Filter::Linear), _upsample_bilinear2d_aa, _upsample_bilinear2d_aa_backward,
    [align_corners], [scales_h, scales_w]
}
resizing! {
    Mode::Antialiased(Filter::Cubic), _upsample_bicubic2d_aa, _upsample_bicubic2d_aa_backward,
    [align_corners], [scales_h, scales_w]
}
resizing! {
    Mode::Antialiased(Filter::Lanczos), _upsample_lanczos2d_aa, _upsample_lanczos2d_aa_backward,
    [align_corners], [scales_h, scales_w]
}
resizing! { Mode::Area, _upsample_inter_area2d, _, [], [scales_h, scales_w] }
