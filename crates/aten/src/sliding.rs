//! Windows that slide over the spatial dims of a tensor, for convolution and pooling, and the way back.
//!
//! Tensors here are `[batch, spatial.., channels]`. That order costs nothing, and results that keep it are
//! stored channels-last.

use primfuse_ir::{Result, Size, Window, trace};

use crate::error::ensure;
use crate::shape::Ask;
use crate::tensor::Tensor;

/// Element `k` of window `o` is at `o * stride + k * dilation - padding`.
#[derive(Clone, Copy)]
pub struct Slide {
    pub kernel: i64,
    pub stride: i64,
    pub padding: i64,
    pub dilation: i64,
}

/// The kernel elements that reach the positions `j * stride + phase`. The first does so from window
/// `j + offset`, and the others from earlier ones.
#[derive(Clone, Copy)]
pub struct Taps {
    pub first: i64,
    pub count: i64,
    pub step: i64,
    offset: i64,
    windows_apart: i64,
}

impl Slide {
    /// How many positions a window spans.
    pub fn reach(self) -> i64 {
        (self.kernel - 1) * self.dilation + 1
    }

    /// How many windows fit. With `ceil_mode` the last may stick out, if it starts before the far padding.
    pub fn count(self, extent: &Size, ceil_mode: bool) -> Size {
        let room = extent + 2 * self.padding - self.reach();
        if !ceil_mode {
            return room.floor_div(self.stride) + 1;
        }
        let last = room.ceil_div(self.stride);
        if (&last * self.stride).less(extent + self.padding) { last + 1 } else { last }
    }

    fn taps(self, phase: i64) -> Option<Taps> {
        let distance = |k: i64| phase + self.padding - k * self.dilation;
        let reaching: Vec<i64> = (0..self.kernel).filter(|&k| distance(k) % self.stride == 0).collect();
        let first = *reaching.first()?;
        let step = reaching.get(1).map_or(1, |second| second - first);
        let (offset, windows_apart) =
            (distance(first) / self.stride, (step * self.dilation / self.stride).max(1));
        Some(Taps { first, count: reaching.len() as i64, step, offset, windows_apart })
    }
}

impl Taps {
    fn least_offset(self) -> i64 {
        self.offset - (self.count - 1) * self.windows_apart
    }
}

/// A setting for each spatial dim, where one number stands for all.
pub fn per_dim(name: &str, given: &[i64], rank: usize, least: i64) -> Result<Vec<i64>> {
    ensure!(given.len() == 1 || given.len() == rank, Runtime, "{name} must have 1 or {rank} elements");
    ensure!(given.iter().all(|&value| value >= least), Runtime, "{name} must be at least {least}");
    ensure!(given.iter().all(|&value| value <= i32::MAX.into()), Runtime, "{name} is too large");
    Ok(given.iter().copied().cycle().take(rank).collect())
}

impl Tensor {
    /// `[batch, channels, spatial..]` as `[batch, spatial.., channels]`.
    pub fn channels_to_back(self) -> Tensor {
        self.move_dim(1, self.rank() - 1)
    }

    pub fn channels_to_front(self) -> Tensor {
        self.move_dim(self.rank() - 1, 1)
    }

    pub fn spatial(self) -> Vec<Size> {
        self.shape()[1..self.rank() - 1].to_vec()
    }

    /// Surrounds the spatial dims with `fill`, so that each covers at least `-before..end`.
    fn covering(self, before: &[i64], ends: &[Size], fill: Tensor) -> Tensor {
        let missing =
            |(end, extent): (&Size, Size)| if end.exceeds(&extent) { end - extent } else { Size::ZERO };
        let all_dims = |spatial: Vec<Size>| [vec![Size::ZERO], spatial, vec![Size::ZERO]].concat();
        let before = all_dims(before.iter().map(|&width| width.into()).collect());
        self.padded(&before, &all_dims(ends.iter().zip(self.spatial()).map(missing).collect()), fill)
    }

    /// `[batch, counts.., channels, kernel..]`, with `fill` outside the tensor.
    pub fn windows(self, slides: &[Slide], counts: &[Size], fill: impl Into<Tensor>) -> Tensor {
        let before: Vec<i64> = slides.iter().map(|slide| slide.padding).collect();
        let end =
            |(slide, count): (&Slide, &Size)| (count - 1) * slide.stride + slide.reach() - slide.padding;
        let ends: Vec<Size> = slides.iter().zip(counts).map(end).collect();
        let window =
            |(n, slide): (usize, &Slide)| Window { dim: n + 1, step: slide.stride, dilation: slide.dilation };
        let windows: Vec<Window> = slides.iter().enumerate().map(window).collect();
        let lengths: Vec<Size> = slides.iter().map(|slide| slide.kernel.into()).collect();
        let all =
            self.covering(&before, &ends, fill.into()).map_value(|value| value.windows(&windows, &lengths));
        counts.iter().enumerate().fold(all, |kept, (n, count)| kept.slice(n + 1, 0, count, 1))
    }

    /// The transpose of `windows`: each position in `extents` collects from the windows that cover it.
    ///
    /// Positions that are a stride apart are reached by the same kernel elements, so each such phase is a sliding
    /// window of stride 1. `collect` folds its `[batch, positions.., channels, taps..]` to
    /// `[batch, positions.., any]`. At least one position has to be asked for in each dim.
    pub fn spread(
        self,
        slides: &[Slide],
        extents: &[Size],
        collect: impl Fn(Tensor, &[Taps]) -> Tensor,
    ) -> Tensor {
        let rank = slides.len();
        let lengths: Vec<Size> =
            extents.iter().zip(slides).map(|(extent, slide)| extent.ceil_div(slide.stride)).collect();
        let taps: Vec<Vec<Option<Taps>>> =
            slides.iter().map(|slide| (0..slide.stride).map(|phase| slide.taps(phase)).collect()).collect();
        let reached = |n: usize| taps[n].iter().flatten();
        let before: Vec<i64> =
            (0..rank).map(|n| reached(n).map(|taps| -taps.least_offset()).fold(0, i64::max)).collect();
        let ends: Vec<Size> =
            (0..rank).map(|n| &lengths[n] + reached(n).map(|taps| taps.offset).max().unwrap_or(0)).collect();
        let padded = self.covering(&before, &ends, 0.into());
        let phase = |taps: Vec<Taps>| {
            let (mut part, mut windows) = (padded, Vec::new());
            for (n, taps) in taps.iter().enumerate() {
                let least = taps.least_offset();
                part = part.slice(n + 1, before[n] + least, &lengths[n] + (taps.offset - least), 1);
                windows.push(Window { dim: n + 1, step: 1, dilation: taps.windows_apart });
            }
            let counts: Vec<Size> = taps.iter().map(|taps| taps.count.into()).collect();
            let part = part.map_value(|value| value.windows(&windows, &counts));
            collect((rank + 2..part.rank()).fold(part, Tensor::reversed), &taps).unsqueeze(0)
        };
        let phases: Vec<Option<Tensor>> = combinations(&taps)
            .into_iter()
            .map(|taps| taps.into_iter().collect::<Option<_>>().map(phase))
            .collect();
        let model = *phases.iter().flatten().next().expect("the first kernel element is in some phase");
        let zeros = Tensor::full(0, model.unrounded_value().dtype(), &model.shape());
        let values: Vec<_> = phases.iter().map(|phase| phase.unwrap_or(zeros).unrounded_value()).collect();
        interleaved(model.rearranged(trace::concat(&values, 0)), slides, extents)
    }
}

/// Each way to take one element of each list, in row-major order.
fn combinations<T: Copy>(lists: &[Vec<T>]) -> Vec<Vec<T>> {
    lists.iter().fold(vec![Vec::new()], |heads, list| {
        heads.iter().flat_map(|head| list.iter().map(move |&last| [&head[..], &[last]].concat())).collect()
    })
}

/// `[phases, batch, positions.., channels]` as `[batch, extents.., channels]`.
fn interleaved(phases: Tensor, slides: &[Slide], extents: &[Size]) -> Tensor {
    let (rank, mut shape) = (slides.len(), phases.shape().split_off(1));
    if slides.iter().all(|slide| slide.stride == 1) {
        return phases.reshape(&shape);
    }
    let strides: Vec<Size> = slides.iter().map(|slide| slide.stride.into()).collect();
    let pairs = (0..rank).flat_map(|n| [rank + 1 + n, n]);
    let order: Vec<usize> = [rank].into_iter().chain(pairs).chain([2 * rank + 1]).collect();
    let paired = phases.reshape(&[&strides[..], &shape].concat()).permute(&order);
    (0..rank).for_each(|n| shape[n + 1] = &shape[n + 1] * &strides[n]);
    (0..rank).fold(paired.reshape(&shape), |kept, n| kept.slice(n + 1, 0, &extents[n], 1))
}
