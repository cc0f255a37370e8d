//! Which inputs each output of an interpolation reads along one dim, and with what weights.
//!
//! Positions are computed in eager's precision and order, since a last bit can decide which pixel is read.

use std::f64::consts::PI;

use super::prelude::*;
use crate::taps::Taps;

#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    Linear,
    Cubic,
    Lanczos,
}

/// The parameter of Keys' cubic: OpenCV's for plain interpolation, and Pillow's for antialiasing.
const SHARP: f64 = -0.75;
const SMOOTH: f64 = -0.5;

fn cubic(distance: Tensor, near: Tensor, a: f64) -> Tensor {
    let x = distance;
    near.select(
        (x.fma(a + 2.0, -(a + 3.0)) * x).fma(x, 1),
        x.fma(a, -5.0 * a).fma(x, 8.0 * a).fma(x, -4.0 * a),
    )
}

impl Filter {
    /// How many pixels it spans.
    pub fn width(self) -> i64 {
        match self {
            Self::Linear => 2,
            Self::Cubic => 4,
            Self::Lanczos => 6,
        }
    }

    /// Of the pixels that a point reads, as counted from the last one before it.
    pub fn offsets(self) -> Tensor {
        Tensor::iota(DType::I32, self.width().into()) + (1 - self.width() / 2)
    }

    /// The weight of the pixel at `offset`, for a point that is `fraction` past pixel 0.
    pub fn weight(self, offset: Tensor, fraction: Tensor) -> Tensor {
        let distance = (fraction - offset).abs();
        match self {
            Self::Linear => offset.equal(0).select(1 - fraction, fraction),
            _ => cubic(distance, offset.equal(0) | offset.equal(1), SHARP),
        }
    }

    /// The derivative of `weight` by `fraction`.
    pub fn slope(self, offset: Tensor, fraction: Tensor) -> Tensor {
        let (x, sign) = ((fraction - offset).abs(), offset.gt(0).select(-1, 1).to(fraction.dtype()));
        if self == Self::Linear {
            return -sign;
        }
        let near = x.fma(3.0 * (SHARP + 2.0), -2.0 * (SHARP + 3.0)) * x;
        let far = x.fma(3.0 * SHARP, -10.0 * SHARP).fma(x, 8.0 * SHARP);
        (offset.equal(0) | offset.equal(1)).select(near, far) * sign
    }

    /// Its shape when it antialiases.
    fn at(self, distance: Tensor) -> Tensor {
        let sinc = |x: Tensor| x.equal(0).select(1, (x * PI).sin() / (x * PI));
        let inside = match self {
            Self::Linear => 1 - distance,
            Self::Cubic => cubic(distance, distance.lt(1), SMOOTH),
            Self::Lanczos => sinc(distance) * sinc(distance / 3),
        };
        distance.lt(self.width() / 2).select(inside, 0)
    }
}

/// One dim of a resize.
pub struct Axis {
    pub input: Size,
    pub output: Size,
    /// The positive factor that the caller gave, which counts in place of the ratio of the sizes.
    pub factor: Option<f64>,
    pub align_corners: bool,
}

impl Axis {
    pub fn keeps_size(&self) -> bool {
        self.output.equals(&self.input)
    }

    pub fn shrinks_or_stays(&self) -> bool {
        self.factor.map_or_else(|| !self.input.less(&self.output), |factor| factor <= 1.0)
    }

    /// How often each input is copied, if that is a power of two and so exact in any precision.
    pub fn repeats(&self) -> Option<i64> {
        [1, 2, 4, 8].into_iter().find(|&times| {
            self.factor.is_none_or(|factor| factor == times as f64) && self.output.equals(&self.input * times)
        })
    }

    fn index_dtype(&self) -> DType {
        index_dtype(&self.input.maximum(&self.output))
    }

    fn outputs(&self, dtype: DType) -> Tensor {
        Tensor::iota(self.index_dtype(), self.output.clone()).to(dtype)
    }

    fn last(&self) -> Tensor {
        (&(&self.input - 1)).into()
    }

    /// From one output to the next, in inputs.
    fn step(&self, dtype: DType) -> Tensor {
        let float = |size: &Size| Tensor::from(size).to(dtype);
        match self.factor {
            _ if self.align_corners && self.output.equals(1) => Tensor::from(0).to(dtype),
            _ if self.align_corners => float(&(&self.input - 1)) / float(&(&self.output - 1)),
            Some(factor) => Tensor::from(1.0 / factor).to(dtype),
            None => float(&self.input) / float(&self.output),
        }
    }

    /// The most inputs that `width` steps can touch, if a step counts as at least one input.
    fn reach(&self, width: i64) -> Size {
        let span = match self.factor {
            _ if self.align_corners && self.output.equals(1) => Size::ZERO,
            _ if self.align_corners => ((&self.input - 1) * width).ceil_div(&self.output - 1),
            Some(factor) => ((width as f64 / factor).ceil().min(i32::MAX.into()) as i64).into(),
            None => (&self.input * width).ceil_div(&self.output),
        };
        (span.maximum(width) + 1).minimum(&self.input)
    }

    /// Where each output's centre lies among the inputs' centres.
    fn sources(&self, dtype: DType) -> Tensor {
        let (outputs, step) = (self.outputs(dtype), self.step(dtype));
        if self.align_corners { outputs * step } else { (outputs + 0.5).fma(step, -0.5) }
    }

    /// Eager rounds down through float32, whatever the dtype.
    fn pixel(&self, source: Tensor) -> Tensor {
        source.to(DType::F32).floor().to(self.index_dtype()).min(self.last())
    }

    /// The input that each output copies in eager's generic kernel.
    pub fn nearest(&self, exact: bool, dtype: DType) -> Tensor {
        self.pixel(if exact {
            self.sources(dtype).max(0) + 0.5
        } else {
            self.outputs(dtype) * self.step(dtype)
        })
    }

    /// The same in its channels-last kernel, and in every backward.
    pub fn nearest_directly(&self, exact: bool) -> Tensor {
        let outputs = self.outputs(self.index_dtype());
        match exact {
            true => self.pixel((outputs.to(DType::F32) + 0.5) * self.step(DType::F32)),
            false if self.keeps_size() => outputs,
            false if self.output.equals(&self.input * 2) => outputs >> 1,
            false => self.nearest(false, DType::F32),
        }
    }

    /// The pixels around each output. Those beyond an edge repeat it.
    pub fn plain(&self, filter: Filter, dtype: DType) -> Taps {
        let offsets = filter.offsets().unsqueeze(1);
        let (positions, fraction) = if filter == Filter::Linear && self.keeps_size() {
            let zeros = Tensor::full(0, dtype, std::slice::from_ref(&self.output));
            (self.outputs(self.index_dtype()).expand(&[offsets.size(0), self.output.clone()]), zeros)
        } else {
            let source =
                if filter == Filter::Linear { self.sources(dtype).max(0) } else { self.sources(dtype) };
            let pixel = self.pixel(source);
            ((pixel + offsets).clamp(0, self.last()), (source - pixel).clamp(0, 1))
        };
        Taps::new(positions, filter.weight(offsets, fraction), None)
    }

    /// `plain` for uint8, where the weights of a repeated pixel are added before they are rounded, and the
    /// greatest value that such a sum passes through.
    pub fn merged(&self, filter: Filter) -> (Taps, Tensor) {
        let plain = self.plain(filter, DType::F64);
        let row = |table: Tensor, tap: i64| table.slice(0, tap, 1, 1);
        let positions =
            row(plain.positions, 0) + Tensor::iota(DType::I32, filter.width().into()).unsqueeze(1);
        let (mut weights, mut greatest) = (Tensor::from(0), Tensor::from(0));
        for tap in 0..filter.width() {
            weights = weights + row(plain.positions, tap).equal(positions).select(row(plain.weights, tap), 0);
            greatest = greatest.max(weights);
        }
        (Taps::new(positions, weights, None), greatest)
    }

    /// `count` inputs from each output's `first` on.
    fn run(&self, first: Tensor, count: Size) -> Tensor {
        first.to(self.index_dtype()) + Tensor::iota(self.index_dtype(), count).unsqueeze(1)
    }

    /// The filter, stretched by the step if that is over 1, cut off at the edges and scaled to a sum of 1.
    pub fn antialiased(&self, filter: Filter, dtype: DType) -> Taps {
        let stretch = self.step(dtype).max(1);
        let (centres, radius) =
            ((self.outputs(dtype) + 0.5) * self.step(dtype), stretch * (filter.width() / 2));
        let positions = self.run((centres - radius + 0.5).max(0), self.reach(filter.width()));
        let used = positions.lt((centres + radius + 0.5).to(self.index_dtype()).min(&self.input));
        let weights = used.select(filter.at(((positions - centres + 0.5) * (1 / stretch)).abs()), 0);
        let total = weights.sum(&[0]);
        Taps::new(positions, total.equal(0).select(weights, weights / total), Some(used))
    }

    /// OpenCV's `INTER_AREA` if no dim grows: the share of each input in the output's cell, but for slivers.
    pub fn areas(&self, dtype: DType) -> Taps {
        let step = 1 / self.magnification();
        let starts = self.outputs(DType::F64) * step;
        let positions = self.run(starts, self.reach(1));
        let overlaps = (starts + step).min(positions + 1) - starts.max(positions);
        let used = overlaps.gt(1e-3) & positions.lt(&self.input);
        let weights = used.select(overlaps / step.min(Tensor::from(&self.input) - starts), 0);
        Taps::new(positions, weights.to(DType::F32).to(dtype), Some(used))
    }

    /// The same if a dim grows: two inputs, the second with the share of the cell that lies past the first.
    pub fn area_pairs(&self, dtype: DType) -> Taps {
        let outputs = self.outputs(DType::F64);
        let first = (outputs * (1 / self.magnification())).floor().min(self.last());
        let past = (-(first + 1)).fma(self.magnification(), outputs + 1).to(DType::F32);
        let fraction = (past.gt(0) & first.lt(self.last())).select(past - past.floor(), 0);
        let weights = Filter::Linear.weight(Filter::Linear.offsets().unsqueeze(1), fraction);
        let positions = self.run(first, 2.into());
        Taps::new(positions, weights.to(dtype), Some(positions.lt(&self.input)))
    }

    fn magnification(&self) -> Tensor {
        let ratio = || Tensor::from(&self.output).to(DType::F64) / &self.input;
        self.factor.map_or_else(ratio, |factor| Tensor::from(factor).to(DType::F64))
    }
}
