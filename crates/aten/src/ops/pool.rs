//! Max and average pooling, over sliding windows and over the uneven bins of the adaptive forms.

use primfuse_ir::{Binary, Coordinate};

use super::prelude::*;
use super::view::unsqueeze;
use crate::layout::channels_last;
use crate::shape::{is_empty, replaced};
use crate::sliding::{Slide, slides};
use crate::taps::Taps;
use crate::tensor::extremes;

/// A pooling's input, and the sizes that it is pooled from and to.
struct Pool {
    input: Tensor,
    extents: Vec<Size>,
    counts: Vec<Size>,
    format: MemoryFormat,
}

impl Pool {
    fn new(input: Tensor, rank: usize, counts: impl FnOnce(&[Size]) -> Vec<Size>) -> Result<Self> {
        ensure!(
            input.rank() == rank + 1 || input.rank() == rank + 2,
            Runtime,
            "the input must have {} or {} dims",
            rank + 1,
            rank + 2
        );
        Promotion::Numbers.apply(input.dtype())?;
        let extents = input.shape().split_off(input.rank() - rank);
        ensure!(!is_empty(&extents), Runtime, "a pooled dim must not be empty");
        let format = if input.rank() == 4 && rank == 2 {
            input.layout().suggested_format()
        } else {
            MemoryFormat::Contiguous
        };
        Ok(Self { input, counts: counts(&extents), extents, format })
    }

    fn sliding(
        input: Tensor,
        rank: usize,
        settings: [&[i64]; 4],
        ceil_mode: bool,
    ) -> Result<(Self, Vec<Slide>)> {
        let [kernel, stride, padding, dilation] = settings;
        let slides =
            slides(rank, [kernel, if stride.is_empty() { kernel } else { stride }, padding, dilation])?;
        let narrow = slides.iter().all(|slide| slide.padding <= slide.kernel / 2);
        ensure!(narrow, Runtime, "padding must be at most half of the kernel size");
        let pool = Self::new(input, rank, |extents| {
            slides.iter().zip(extents).map(|(slide, extent)| slide.count(extent, ceil_mode)).collect()
        })?;
        ensure!(!input.size(input.rank() - rank - 1).equals(0), Runtime, "there must be a channel");
        ensure!(
            pool.counts.iter().all(|count| count.exceeds(0)),
            Runtime,
            "the output size {:?} is too small",
            hints(&pool.counts)
        );
        Ok((pool, slides))
    }

    /// In 3-D, this is the only pooling of eager's that keeps channels-last.
    fn for_maximum(
        input: Tensor,
        rank: usize,
        settings: [&[i64]; 4],
        ceil_mode: bool,
    ) -> Result<(Self, Vec<Slide>)> {
        let (mut pool, slides) = Self::sliding(input, rank, settings, ceil_mode)?;
        if pool.is_batched() {
            pool.format = input.layout().suggested_format();
        }
        Ok((pool, slides))
    }

    fn adaptive(input: Tensor, rank: usize, output_size: Vec<Size>) -> Result<Self> {
        ensure!(output_size.len() == rank, Runtime, "output_size must have {rank} elements");
        check_extents(&output_size)?;
        let pool = Self::new(input, rank, |_| output_size)?;
        Promotion::Floats.apply(input.dtype())?;
        Ok(pool)
    }

    /// For a gradient, which tells the output size.
    fn adaptive_from(grad: Tensor, input: Tensor, rank: usize) -> Result<Self> {
        Self::adaptive(input, rank, grad.shape().split_off(grad.rank().saturating_sub(rank)))
    }

    fn rank(&self) -> usize {
        self.extents.len()
    }

    fn is_batched(&self) -> bool {
        self.input.rank() == self.rank() + 2
    }

    fn output_shape(&self) -> Vec<Size> {
        [&self.input.shape()[..self.input.rank() - self.rank()], &self.counts].concat()
    }

    /// As `[batch, spatial.., channels]`.
    fn enter(&self, x: Tensor) -> Tensor {
        if self.is_batched() { x } else { x.unsqueeze(0) }.channels_to_back()
    }

    fn enter_output(&self, name: &str, x: Tensor, dtype: DType) -> Result<Tensor> {
        x.check_like(name, dtype, &self.output_shape())?;
        Ok(self.enter(x))
    }

    fn leave(&self, x: Tensor) -> Result<Tensor> {
        let x = x.channels_to_front();
        if self.is_batched() { x } else { x.squeeze(&[0]) }.in_format(self.format)
    }

    /// The dims that count within a window.
    fn window_dims(&self) -> Vec<usize> {
        (self.rank() + 2..2 * self.rank() + 2).collect()
    }

    fn over_windows(&self, windows: Tensor, fold: fn(Tensor, &[usize]) -> Tensor) -> Tensor {
        let dims: Vec<usize> = (windows.rank() - self.rank()..windows.rank()).collect();
        fold(windows, &dims).squeeze(&dims)
    }

    /// Stands a vector along spatial dim `n`.
    fn along(&self, n: usize, vector: Tensor) -> Tensor {
        vector.along(n + 1, self.rank() + 2)
    }

    /// The row-major index in a plane, from the coordinate in each dim.
    fn flat(&self, coordinate: impl Fn(usize) -> Tensor) -> Tensor {
        (1..self.rank()).fold(coordinate(0), |outer, n| outer * &self.extents[n] + coordinate(n))
    }

    /// The maxima, and the offset of each: of the last NaN if there is one, else of the first greatest element.
    fn maxima(&self, windows: Tensor, offsets: Tensor) -> [Tensor; 2] {
        let greatest = windows.amax(&self.window_dims());
        let never = extremes(offsets.dtype())[1].to_i64();
        let ranks = windows.is_nan().select(!offsets, windows.equal(greatest).select(offsets, never));
        let best = self.over_windows(ranks, Tensor::amin);
        [greatest.squeeze(&self.window_dims()), best.max(!best)]
    }

    /// For indices into `[batch, plane, channels]`.
    fn in_plane(&self) -> [Coordinate; 3] {
        [Coordinate::Dim(0), Coordinate::Operand(1), Coordinate::Dim(self.rank() + 1)]
    }

    /// Adds each gradient at its index in the plane.
    fn route(&self, grad: Tensor, indices: Tensor) -> Result<Tensor> {
        let dtype = Promotion::Floats.apply(self.input.dtype())?;
        let (grad, indices) = (
            self.enter_output("grad_output", grad, dtype)?,
            self.enter_output("indices", indices, DType::I64)?,
        );
        let last = self.rank() + 1;
        let planes = Tensor::full(0, dtype, &[grad.size(0), self.extents.iter().product(), grad.size(last)]);
        let sums = planes.scatter(grad, &self.in_plane(), &[indices], Some(Binary::Add));
        self.leave(sums.reshape(&self.enter(self.input).shape()))
    }

    /// How many elements each window averages.
    fn divisors(&self, slides: &[Slide], count_include_pad: bool, given: Option<i64>) -> Result<Tensor> {
        ensure!(given != Some(0), Runtime, "the divisor must not be zero");
        let length = |n: usize| {
            let (Slide { kernel, stride, padding, .. }, count) = (slides[n], &self.counts[n]);
            let margin = if count_include_pad { padding } else { 0 };
            let end = &self.extents[n] + margin;
            if margin == padding && !((count - 1) * stride - padding + kernel).exceeds(&end) {
                return kernel.into();
            }
            let start = Tensor::iota(index_dtype(&end), count.clone()) * stride - padding;
            self.along(n, (start + kernel).min(&end) - start.max(-margin))
        };
        Ok(given.map_or_else(|| (1..self.rank()).fold(length(0), |all, n| all * length(n)), Tensor::from))
    }

    /// How many elements each bin holds.
    fn bin_sizes(&self) -> Tensor {
        let length = |n: usize| match Bins::new(&self.extents[n], &self.counts[n]) {
            Bins::Even(length) => (&length).into(),
            Bins::Uneven { starts, ends, .. } => self.along(n, ends - starts),
        };
        (1..self.rank()).fold(length(0), |all, n| all * length(n))
    }
}

/// Bin `i` covers `floor(i * extent / count)..ceil((i + 1) * extent / count)`. With the two sizes swapped, the
/// same formula gives the bins that cover position `i`.
enum Bins {
    Even(Size),
    Uneven { starts: Tensor, ends: Tensor, longest: Size },
}

impl Bins {
    fn new(extent: &Size, count: &Size) -> Self {
        if extent.modulo(count).equals(0) {
            return Self::Even(extent.floor_div(count));
        }
        let scaled = Tensor::iota(DType::I64, count.clone()) * extent;
        let longest = if count.modulo(extent).equals(0) {
            Size::ONE
        } else {
            (extent + count - 2).floor_div(count) + 1
        };
        Self::Uneven { starts: scaled / count, ends: (scaled + &(extent + count - 1)) / count, longest }
    }

    /// `[count, longest]`, where short bins repeat their last position, and which of those are no repeats.
    fn table(extent: &Size, count: &Size) -> (Tensor, Tensor) {
        match Self::new(extent, count) {
            Self::Even(length) => {
                (Tensor::iota(DType::I64, extent.clone()).reshape(&[count.clone(), length]), true.into())
            }
            Self::Uneven { starts, ends, longest } => {
                let (positions, ends) =
                    (starts.unsqueeze(1) + Tensor::iota(DType::I64, longest), ends.unsqueeze(1));
                (positions.min(ends - 1).tabulated(), positions.lt(ends))
            }
        }
    }

    fn are_even(x: Tensor, counts: &[Size]) -> bool {
        x.spatial().iter().zip(counts).all(|(extent, count)| extent.modulo(count).equals(0))
    }

    /// `[batch, counts.., channels, longest..]`, as for sliding windows.
    fn windows(x: Tensor, counts: &[Size]) -> Tensor {
        let tables: Vec<Tensor> =
            counts.iter().zip(1..).map(|(count, dim)| Self::table(&x.size(dim), count).0).collect();
        let bins = x.picked(1, &tables);
        let bins = if Self::are_even(x, counts) { x.reshape(&bins.shape()) } else { bins };
        (2..counts.len() + 2).fold(bins, |bins, dim| bins.move_dim(dim, bins.rank() - 1))
    }

    /// The sum of each bin. Uneven ones go dim by dim, with the last where there are the fewest rows.
    fn sums(pool: &Pool, x: Tensor, counts: &[Size]) -> Tensor {
        if Self::are_even(x, counts) {
            return pool.over_windows(Self::windows(x, counts), Tensor::sum);
        }
        let mut dims: Vec<usize> = (1..=counts.len()).collect();
        if counts[0].exceeds(x.size(1)) {
            dims.reverse();
        }
        dims.into_iter().fold(x, |x, dim| {
            let (positions, inside) = Self::table(&x.size(dim), &counts[dim - 1]);
            let [positions, inside] =
                [positions, inside].map(|table| table.expand(&positions.shape()).permute(&[1, 0]));
            let ones = Tensor::full(1, computed(x.dtype()), &positions.shape());
            x.rearranged(Taps::new(positions, ones, Some(inside)).apply(x, dim).value())
        })
    }
}

fn max_pool(x: Tensor, rank: usize, settings: [&[i64]; 4], ceil_mode: bool) -> Result<[Tensor; 2]> {
    let (pool, slides) = Pool::for_maximum(x, rank, settings, ceil_mode)?;
    let least = primfuse_ir::trace::constant(extremes(x.dtype())[0], &[]);
    let windows = pool.enter(x).windows(&slides, &pool.counts, least);
    let dtype = index_dtype(
        &slides.iter().zip(&pool.extents).map(|(slide, extent)| extent + slide.reach()).product(),
    );
    let offsets = pool.flat(|n| {
        (Tensor::iota(dtype, slides[n].kernel.into()) * slides[n].dilation)
            .along(rank + 2 + n, windows.rank())
    });
    let [values, offsets] = pool.maxima(windows, offsets);
    let start = |n: usize| {
        pool.along(n, Tensor::iota(dtype, pool.counts[n].clone()) * slides[n].stride - slides[n].padding)
    };
    // Where the padding ties for the maximum, the window's first real element does too.
    let first_inside = pool.flat(|n| {
        let dilation = slides[n].dilation;
        start(n).max(if dilation == 1 { 0.into() } else { (start(n) % dilation + dilation) % dilation })
    });
    Ok([pool.leave(values)?, pool.leave((pool.flat(start) + offsets).max(first_inside).to(DType::I64))?])
}

fn average_pool(pool: &Pool, slides: &[Slide], divisors: Tensor) -> Result<Tensor> {
    let dtype = pool.input.dtype();
    ensure!(dtype.is_float() || dtype == DType::I64, NotImplemented, "not implemented for {dtype}");
    pool.leave(
        pool.over_windows(pool.enter(pool.input).windows(slides, &pool.counts, 0), Tensor::sum) / divisors,
    )
}

fn adaptive_average_pool(x: Tensor, rank: usize, output_size: Vec<Size>) -> Result<Tensor> {
    let unfilled = rank <= 2 && is_empty(&x.shape()[x.rank().saturating_sub(rank)..]);
    ensure!(!unfilled, Value, "a pooled dim must not be empty");
    let pool = Pool::adaptive(x, rank, output_size)?;
    if is_empty(&pool.counts) {
        return Ok(Tensor::full(0, x.dtype(), &pool.output_shape()));
    }
    pool.leave(Bins::sums(&pool, pool.enter(x), &pool.counts) / pool.bin_sizes())
}

fn adaptive_max_pool(pool: &Pool) -> Result<[Tensor; 2]> {
    let (x, shape) = (pool.input, pool.output_shape());
    if is_empty(&shape) {
        return Ok([x.dtype(), DType::I64].map(|dtype| Tensor::full(0, dtype, &shape)));
    }
    let dtype = index_dtype(&pool.extents.iter().product());
    let (x, last) = (pool.enter(x), pool.rank() - 1);
    // Pools some columns, which are the last dim's from `first` on.
    let part = |first: Size, extent: Size, count: Size| {
        let (extents, counts) = (replaced(&pool.extents, last, &extent), replaced(&pool.counts, last, count));
        let positions = pool.flat(|n| {
            let coordinates =
                Bins::table(&extents[n], &counts[n]).0.to(dtype) + &(&first * i64::from(n == last));
            let shape = replaced(&vec![Size::ONE; 2 * pool.rank() + 2], n + 1, coordinates.size(0));
            coordinates.reshape(&replaced(&shape, pool.rank() + 2 + n, coordinates.size(1)))
        });
        pool.maxima(Bins::windows(x.slice(last + 1, &first, extent, 1), &counts), positions)
    };
    let (extent, count) = (&pool.extents[last], &pool.counts[last]);
    let parts: Vec<[Tensor; 2]> = match count.as_const() {
        // A few long bins are read as slices, where a table would be read lane by lane.
        Some(count @ ..=8) if !extent.modulo(count).equals(0) && extent.exceeds(16 * count) => {
            let start = |bin: i64| (extent * bin).floor_div(count);
            (0..count)
                .map(|bin| part(start(bin), (extent * (bin + 1)).ceil_div(count) - start(bin), Size::ONE))
                .collect()
        }
        _ => vec![part(Size::ZERO, extent.clone(), count.clone())],
    };
    let [values, indices] =
        [0, 1].map(|n| Tensor::concat(&Vec::from_iter(parts.iter().map(|own| own[n])), last + 1));
    Ok([pool.leave(values)?, pool.leave(indices.to(DType::I64))?])
}

/// The pooling of `fractional_max_pool`, whose results are contiguous.
fn fractional(x: Tensor, kernel: &[i64], output_size: Vec<Size>, rank: usize) -> Result<Pool> {
    ensure!(kernel.len() == rank, Runtime, "kernel_size must have {rank} elements");
    ensure!(kernel.iter().all(|&length| length > 0), Runtime, "kernel_size must be at least 1");
    Ok(Pool { format: MemoryFormat::Contiguous, ..Pool::adaptive(x, rank, output_size)? })
}

/// Windows start at even steps, rounded down after a random shift that each plane has for each dim.
fn fractional_max_pool(pool: &Pool, kernel: &[i64], samples: Tensor) -> Result<[Tensor; 2]> {
    let (x, rank) = (pool.enter(pool.input), pool.rank());
    let (batch, channels) = (x.size(0), x.size(rank + 1));
    ensure!(!channels.equals(0), Runtime, "there must be a channel");
    let spare = |n: usize| &pool.extents[n] - kernel[n];
    let roomy = (0..rank).all(|n| !(spare(n) + i64::from(rank == 2)).less(&pool.counts[n]));
    ensure!(roomy, Runtime, "the kernel is too large for this input and output size");
    if is_empty(&pool.output_shape()) {
        return Ok([x.dtype(), DType::I64].map(|dtype| Tensor::full(0, dtype, &pool.output_shape())));
    }
    let enough = samples.rank() == 3 && !samples.size(0).less(&batch);
    ensure!(enough, Runtime, "random_samples must have 3 dims, and a row for each sample of the batch");
    let samples = samples.slice(0, 0, &batch, 1);
    samples.check_like(
        "random_samples",
        x.dtype(),
        &[batch.clone(), channels.clone(), (rank as i64).into()],
    )?;
    let (dtype, area) = (index_dtype(&pool.extents.iter().product()), pool.extents.iter().product());
    let float = |size: &Size| Tensor::from(size).to(x.dtype());
    let starts: Vec<Tensor> = (0..rank)
        .map(|n| {
            let sample = samples.slice(2, if rank == 2 { 1 - n } else { n } as i64, 1, 1);
            let sample = sample
                .reshape(&[vec![batch.clone()], vec![Size::ONE; rank], vec![channels.clone()]].concat());
            let (windows, last) =
                (pool.along(n, Tensor::iota(dtype, pool.counts[n].clone())), &pool.counts[n] - 1);
            let step = (float(&spare(n)) / float(&last)).rounded();
            let scaled = |position: Tensor| (position.rounded() * step).rounded().to(dtype);
            windows.equal(&last).select(&spare(n), scaled(windows.to(x.dtype()) + sample) - scaled(sample))
        })
        .collect();
    for (n, start) in starts.iter().enumerate() {
        require(start.ge(0) & start.le(&spare(n)), || {
            error!(Runtime, "a random sample puts a window outside the input")
        })?;
    }
    let corners = pool.flat(|n| starts[n]);
    let offsets = pool.flat(|n| Tensor::iota(dtype, kernel[n].into()).along(rank + 2 + n, 2 * rank + 2));
    let planes = x.reshape(&[batch, area, channels]);
    let windows = planes.gather(&pool.in_plane(), &[corners.followed_by(rank) + offsets]);
    let [values, offsets] = pool.maxima(windows, offsets);
    Ok([pool.leave(values)?, pool.leave((corners + offsets).to(DType::I64))?])
}

#[aten]
fn avg_pool1d(
    x: Tensor,
    kernel_size: Vec<i64>,
    #[default([])] stride: Vec<i64>,
    #[default([0])] padding: Vec<i64>,
    #[default(false)] ceil_mode: bool,
    #[default(true)] count_include_pad: bool,
) -> Result<Tensor> {
    let (pool, slides) = Pool::sliding(x, 1, [&kernel_size, &stride, &padding, &[1]], ceil_mode)?;
    as_one_row(x, average_pool(&pool, &slides, pool.divisors(&slides, count_include_pad, None)?)?)
}

#[aten]
fn adaptive_avg_pool1d(x: Tensor, output_size: Vec<Size>) -> Result<Tensor> {
    as_one_row(x, adaptive_average_pool(x, 1, output_size)?)
}

/// Eager pools in 1-D as an image of one row, which may be channels-last.
fn as_one_row(x: Tensor, pooled: Tensor) -> Result<Tensor> {
    let is_channels_last = unsqueeze(x, -2)?.layout().suggested_format() == MemoryFormat::ChannelsLast;
    Ok(if is_channels_last { pooled.with_strides(channels_last(&pooled.shape())) } else { pooled })
}

/// The operators of one rank, which differ from those of the other in name alone.
macro_rules! pooling {
    ($rank:literal, $ones:expr, $zeros:expr, $max:ident, $max_backward:ident, $avg:ident, $avg_backward:ident,
     $adaptive_max:ident, $adaptive_max_backward:ident, $adaptive_avg:ident, $adaptive_avg_backward:ident,
     $fractional:ident, $fractional_backward:ident) => {
        #[aten]
        fn $max(
            x: Tensor,
            kernel_size: Vec<i64>,
            #[default([])] stride: Vec<i64>,
            #[default($zeros)] padding: Vec<i64>,
            #[default($ones)] dilation: Vec<i64>,
            #[default(false)] ceil_mode: bool,
        ) -> Result<[Tensor; 2]> {
            max_pool(x, $rank, [&kernel_size, &stride, &padding, &dilation], ceil_mode)
        }

        #[aten]
        fn $max_backward(
            grad_output: Tensor,
            x: Tensor,
            kernel_size: Vec<i64>,
            stride: Vec<i64>,
            padding: Vec<i64>,
            dilation: Vec<i64>,
            ceil_mode: bool,
            indices: Tensor,
        ) -> Result<Tensor> {
            let (pool, _) =
                Pool::for_maximum(x, $rank, [&kernel_size, &stride, &padding, &dilation], ceil_mode)?;
            pool.route(grad_output, indices)
        }

        #[aten]
        fn $avg(
            x: Tensor,
            kernel_size: Vec<i64>,
            #[default([])] stride: Vec<i64>,
            #[default($zeros)] padding: Vec<i64>,
            #[default(false)] ceil_mode: bool,
            #[default(true)] count_include_pad: bool,
            divisor_override: Option<i64>,
        ) -> Result<Tensor> {
            let (pool, slides) = Pool::sliding(x, $rank, [&kernel_size, &stride, &padding, &[1]], ceil_mode)?;
            average_pool(&pool, &slides, pool.divisors(&slides, count_include_pad, divisor_override)?)
        }

        #[aten]
        fn $avg_backward(
            grad_output: Tensor,
            x: Tensor,
            kernel_size: Vec<i64>,
            stride: Vec<i64>,
            padding: Vec<i64>,
            ceil_mode: bool,
            count_include_pad: bool,
            divisor_override: Option<i64>,
        ) -> Result<Tensor> {
            let (pool, slides) = Pool::sliding(x, $rank, [&kernel_size, &stride, &padding, &[1]], ceil_mode)?;
            let grad = pool.enter_output("grad_output", grad_output, x.dtype())?;
            let shares = grad / pool.divisors(&slides, count_include_pad, divisor_override)?;
            pool.leave(shares.spread(&slides, &pool.extents, |taps, _| pool.over_windows(taps, Tensor::sum)))
        }

        #[aten]
        fn $adaptive_max(x: Tensor, output_size: Vec<Size>) -> Result<[Tensor; 2]> {
            adaptive_max_pool(&Pool::adaptive(x, $rank, output_size)?)
        }

        #[aten]
        fn $adaptive_max_backward(grad_output: Tensor, x: Tensor, indices: Tensor) -> Result<Tensor> {
            Pool::adaptive_from(grad_output, x, $rank)?.route(grad_output, indices)
        }

        #[aten]
        fn $adaptive_avg(x: Tensor, output_size: Vec<Size>) -> Result<Tensor> {
            adaptive_average_pool(x, $rank, output_size)
        }

        #[aten]
        fn $adaptive_avg_backward(grad_output: Tensor, x: Tensor) -> Result<Tensor> {
            let pool = Pool::adaptive_from(grad_output, x, $rank)?;
            ensure!(!is_empty(&pool.counts), Runtime, "a pooled dim of grad_output must not be empty");
            let shares = pool.enter_output("grad_output", grad_output, x.dtype())? / pool.bin_sizes();
            pool.leave(Bins::sums(&pool, shares, &pool.extents))
        }

        #[aten]
        fn $fractional(
            x: Tensor,
            kernel_size: Vec<i64>,
            output_size: Vec<Size>,
            random_samples: Tensor,
        ) -> Result<[Tensor; 2]> {
            fractional_max_pool(
                &fractional(x, &kernel_size, output_size, $rank)?,
                &kernel_size,
                random_samples,
            )
        }

        #[aten]
        fn $fractional_backward(
            grad_output: Tensor,
            x: Tensor,
            kernel_size: Vec<i64>,
            output_size: Vec<Size>,
            indices: Tensor,
        ) -> Result<Tensor> {
            fractional(x, &kernel_size, output_size, $rank)?.route(grad_output, indices)
        }
    };
}

pooling! {
    2, [1, 1], [0, 0], max_pool2d_with_indices, max_pool2d_with_indices_backward, avg_pool2d, avg_pool2d_backward,
    adaptive_max_pool2d, adaptive_max_pool2d_backward, _adaptive_avg_pool2d, _adaptive_avg_pool2d_backward,
    fractional_max_pool2d, fractional_max_pool2d_backward
}
pooling! {
    3, [1, 1, 1], [0, 0, 0], max_pool3d_with_indices, max_pool3d_with_indices_backward, avg_pool3d,
    avg_pool3d_backward, adaptive_max_pool3d, adaptive_max_pool3d_backward, _adaptive_avg_pool3d,
    _adaptive_avg_pool3d_backward,
    fractional_max_pool3d, fractional_max_pool3d_backward
}
