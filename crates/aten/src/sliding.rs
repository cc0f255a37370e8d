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
#[derive(Clone, Copy, PartialEq)]
struct Taps {
    first: i64,
    count: i64,
    step: i64,
    offset: i64,
    windows_apart: i64,
}

/// Neighbouring phases that are reached from the same windows, each by the elements after the one before's.
#[derive(Clone, Copy)]
pub struct Run {
    phases: i64,
    /// Those of the first phase, if any kernel element reaches it.
    taps: Option<Taps>,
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

    fn runs(self) -> Vec<Run> {
        let taps: Vec<Option<Taps>> = (0..self.stride).map(|phase| self.taps(phase)).collect();
        taps.chunk_by(|taps, next| *next == taps.map(|taps| Taps { first: taps.first + 1, ..taps }))
            .map(|run| Run { phases: run.len() as i64, taps: run[0] })
            .collect()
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

/// From the kernel size, stride, padding and dilation.
pub fn slides(rank: usize, [kernel, stride, padding, dilation]: [&[i64]; 4]) -> Result<Vec<Slide>> {
    let (kernel, stride) = (per_dim("kernel_size", kernel, rank, 1)?, per_dim("stride", stride, rank, 1)?);
    let (padding, dilation) =
        (per_dim("padding", padding, rank, 0)?, per_dim("dilation", dilation, rank, 1)?);
    let slide =
        |n: usize| Slide { kernel: kernel[n], stride: stride[n], padding: padding[n], dilation: dilation[n] };
    Ok((0..rank).map(slide).collect())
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
        // With a stride, what is missing changes from one size to the next. It is asked only to spare a copy.
        let is_padded = before.iter().any(|&width| width > 0)
            || ends.iter().zip(self.spatial()).any(|(end, extent)| end.hint() > extent.hint());
        let missing = |(end, extent): (&Size, Size)| match is_padded || end.exceeds(&extent) {
            true => (end - extent).maximum(0),
            false => Size::ZERO,
        };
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

    /// Of `[.., kernel..]`, the elements that reach the runs: `[phases.., .., taps..]`.
    pub fn reaching(self, runs: &[Run]) -> Tensor {
        let lead = self.rank() - runs.len();
        runs.iter().enumerate().fold(self, |part, (n, run)| {
            let (dim, taps) = (lead + n, run.taps.expect("only runs that are reached are collected"));
            let window = Window { dim, step: 1, dilation: taps.step };
            part.slice(dim, taps.first, (taps.count - 1) * taps.step + run.phases, 1)
                .map_value(|value| value.windows(&[window], &[taps.count.into()]))
                .move_dim(dim, n)
        })
    }

    /// The transpose of `windows`: each position in `extents` collects from the windows that cover it.
    ///
    /// Positions that are a stride apart are reached by the same kernel elements, so each such phase is a sliding
    /// window of stride 1. For a run of phases in each dim, `collect` folds `[batch, positions.., ones..,
    /// channels, taps..]` to what broadcasts to `[batch, positions.., phases.., any]`. At least one position has
    /// to be asked for in each dim.
    pub fn spread(
        self,
        slides: &[Slide],
        extents: &[Size],
        collect: impl Fn(Tensor, &[Run]) -> Tensor,
    ) -> Tensor {
        let rank = slides.len();
        let lengths: Vec<Size> =
            extents.iter().zip(slides).map(|(extent, slide)| extent.ceil_div(slide.stride)).collect();
        let runs: Vec<Vec<Run>> = slides.iter().map(|slide| slide.runs()).collect();
        let reached = |n: usize| runs[n].iter().filter_map(|run| run.taps);
        let before: Vec<i64> =
            (0..rank).map(|n| reached(n).map(|taps| -taps.least_offset()).fold(0, i64::max)).collect();
        let ends: Vec<Size> =
            (0..rank).map(|n| &lengths[n] + reached(n).map(|taps| taps.offset).max().unwrap_or(0)).collect();
        let padded = self.covering(&before, &ends, 0.into());
        let block = |runs: &Vec<Run>| {
            let (mut part, mut windows, mut counts) = (padded, Vec::new(), Vec::new());
            for (n, run) in runs.iter().enumerate() {
                let taps = run.taps?;
                let least = taps.least_offset();
                part = part.slice(n + 1, before[n] + least, &lengths[n] + (taps.offset - least), 1);
                windows.push(Window { dim: n + 1, step: 1, dilation: taps.windows_apart });
                counts.push(taps.count.into());
            }
            let part = part.map_value(|value| value.windows(&windows, &counts));
            let part = (rank + 2..part.rank()).fold(part, Tensor::reversed);
            Some(collect((0..rank).fold(part, |part, _| part.unsqueeze(rank + 1)), runs))
        };
        let choices = combinations(&runs);
        let blocks: Vec<Option<Tensor>> = choices.iter().map(block).collect();
        let model = *blocks.iter().flatten().next().expect("the first kernel element is in some phase");
        let zero = model.rearranged(Tensor::full(0, model.unrounded_value().dtype(), &[]).value());
        let filled = |(block, runs): (Option<Tensor>, &Vec<Run>)| {
            let mut shape = model.shape();
            shape.splice(rank + 1..=2 * rank, runs.iter().map(|run| run.phases.into()));
            block.unwrap_or(zero).expand(&shape)
        };
        let blocks: Vec<Tensor> = blocks.into_iter().zip(&choices).map(filled).collect();
        interleaved(joined(&blocks, &runs), extents)
    }
}

/// Each way to take one element of each list, in row-major order.
fn combinations<T: Copy>(lists: &[Vec<T>]) -> Vec<Vec<T>> {
    lists.iter().fold(vec![Vec::new()], |heads, list| {
        heads.iter().flat_map(|head| list.iter().map(move |&last| [&head[..], &[last]].concat())).collect()
    })
}

/// Joins a `[batch, positions.., phases.., channels]` for each combination of runs, with one copy at most.
fn joined(blocks: &[Tensor], runs: &[Vec<Run>]) -> Tensor {
    if let [only] = blocks {
        return *only;
    }
    let rank = runs.len();
    let phases_first: Vec<usize> = (rank + 1..=2 * rank).chain(0..=rank).chain([2 * rank + 1]).collect();
    let rest = blocks[0].permute(&phases_first).shape().split_off(rank);
    // Only along the last dim do a block's phases stay together, so the other dims go phase by phase.
    let parts = |n: usize| -> Vec<(usize, i64, i64)> {
        let of_run = |(number, run): (usize, &Run)| {
            let length = if n + 1 == rank { run.phases } else { 1 };
            (0..run.phases / length).map(move |start| (number, start, length))
        };
        runs[n].iter().enumerate().flat_map(of_run).collect()
    };
    let row = |parts: Vec<(usize, i64, i64)>| {
        let number = parts.iter().zip(runs).fold(0, |outer, (part, runs)| outer * runs.len() + part.0);
        let block = blocks[number].permute(&phases_first);
        let row = (0..rank).fold(block, |row, n| row.slice(n, parts[n].1, parts[n].2, 1));
        row.reshape(&row.shape()[rank - 1..]).unrounded_value()
    };
    let rows: Vec<_> = combinations(&(0..rank).map(parts).collect::<Vec<_>>()).into_iter().map(row).collect();
    let strides = runs.iter().map(|runs| Size::from(runs.iter().map(|run| run.phases).sum::<i64>()));
    let shape: Vec<Size> = strides.chain(rest).collect();
    blocks[0].rearranged(trace::concat(&rows, 0)).reshape(&shape).unpermute(&phases_first)
}

/// `[batch, positions.., phases.., channels]` as `[batch, extents.., channels]`.
fn interleaved(phases: Tensor, extents: &[Size]) -> Tensor {
    let rank = extents.len();
    let pairs = (1..=rank).flat_map(|dim| [dim, rank + dim]);
    let order: Vec<usize> = [0].into_iter().chain(pairs).chain([2 * rank + 1]).collect();
    let spatial = (1..=rank).map(|dim| phases.count(&[dim, rank + dim]));
    let shape: Vec<Size> =
        [phases.size(0)].into_iter().chain(spatial).chain([phases.size(2 * rank + 1)]).collect();
    (0..rank).fold(phases.permute(&order).reshape(&shape), |kept, n| kept.slice(n + 1, 0, &extents[n], 1))
}
