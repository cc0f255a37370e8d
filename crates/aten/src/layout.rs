//! The rules by which eager chooses strides.

use std::cmp::Ordering;

use primfuse_ir::trace::with_guards;
use primfuse_ir::{Result, Size};

use crate::error::{bail, ensure};
use crate::shape::{self, is_empty};

/// The questions of [`crate::shape`], marked as ones on which only strides depend.
trait Ask {
    fn equals(&self, other: impl Into<Size>) -> bool;
    fn less(&self, other: impl Into<Size>) -> bool;
    fn exceeds(&self, other: impl Into<Size>) -> bool;
}

impl Ask for Size {
    fn equals(&self, other: impl Into<Size>) -> bool {
        with_guards(|guards| guards.about_layout(|guards| guards.equal(self, other)))
    }

    fn less(&self, other: impl Into<Size>) -> bool {
        with_guards(|guards| guards.about_layout(|guards| guards.less(self, other)))
    }

    fn exceeds(&self, other: impl Into<Size>) -> bool {
        other.into().less(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryFormat {
    Contiguous,
    Preserve,
    ChannelsLast,
    ChannelsLast3d,
}

impl MemoryFormat {
    pub fn name(self) -> &'static str {
        match self {
            Self::Contiguous => "contiguous",
            Self::Preserve => "preserve",
            Self::ChannelsLast => "channels_last",
            Self::ChannelsLast3d => "channels_last_3d",
        }
    }

    pub fn strides(self, shape: &[Size]) -> Result<Vec<Size>> {
        let rank = match self {
            Self::Contiguous => return Ok(contiguous(shape)),
            Self::Preserve => bail!(Runtime, "there is no memory format to preserve"),
            Self::ChannelsLast => 4,
            Self::ChannelsLast3d => 5,
        };
        ensure!(shape.len() == rank, Runtime, "this channels-last format needs a tensor of rank {rank}");
        Ok(channels_last(shape))
    }
}

/// Where a tensor's elements lie. The offset counts from the first element of its storage's base.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub shape: Vec<Size>,
    pub strides: Vec<Size>,
    pub offset: Size,
}

/// A slice in each dim of a tensor.
pub struct Cut {
    /// The tensor's dims, from the outermost in memory.
    pub dims: Vec<usize>,
    pub shape: Vec<Size>,
    pub starts: Vec<Size>,
    pub steps: Vec<i64>,
}

/// Strides without gaps, for dims given from the innermost out.
pub fn dense(shape: &[Size], order: impl IntoIterator<Item = usize>) -> Vec<Size> {
    let (mut strides, mut stride) = (vec![Size::ZERO; shape.len()], Size::ONE);
    for dim in order {
        strides[dim] = stride.clone();
        if shape[dim] != Size::ZERO {
            stride = stride * &shape[dim];
        }
    }
    strides
}

pub fn contiguous(shape: &[Size]) -> Vec<Size> {
    dense(shape, (0..shape.len()).rev())
}

pub fn channels_last(shape: &[Size]) -> Vec<Size> {
    dense(shape, channels_last_order(shape.len()))
}

fn channels_last_order(rank: usize) -> impl Iterator<Item = usize> {
    [1].into_iter().chain((2..rank).rev()).chain([0])
}

fn same_sizes(a: &[Size], b: &[Size]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.equals(b))
}

fn compare(a: &Size, b: &Size) -> Ordering {
    match () {
        _ if a.less(b) => Ordering::Less,
        _ if a.equals(b) => Ordering::Equal,
        _ => Ordering::Greater,
    }
}

impl Layout {
    pub fn new(shape: Vec<Size>, strides: Vec<Size>) -> Self {
        Self { shape, strides, offset: Size::ZERO }
    }

    pub fn same_as(&self, other: &Layout) -> bool {
        same_sizes(&self.shape, &other.shape)
            && same_sizes(&self.strides, &other.strides)
            && self.offset.equals(&other.offset)
    }

    fn is_dense_in(&self, order: impl IntoIterator<Item = usize>) -> bool {
        let mut expected = Size::ONE;
        order.into_iter().all(|dim| {
            let (extent, stride) = (&self.shape[dim], &self.strides[dim]);
            let fits = *stride == expected || extent.equals(1) || stride.equals(&expected);
            expected = &expected * extent;
            fits
        })
    }

    pub fn is_contiguous(&self) -> bool {
        self.is_dense_in((0..self.shape.len()).rev()) || is_empty(&self.shape)
    }

    pub fn is_channels_last(&self) -> bool {
        (4..=5).contains(&self.shape.len()) && self.is_dense_in(channels_last_order(self.shape.len()))
    }

    /// The dims longer than 1, from the smallest stride to the largest.
    pub fn long_dims(&self) -> Vec<usize> {
        let mut dims: Vec<usize> = (0..self.shape.len()).filter(|&dim| self.shape[dim].exceeds(1)).collect();
        dims.sort_by(|&a, &b| compare(&self.strides[a], &self.strides[b]));
        dims
    }

    pub fn outermost_first(&self) -> Vec<usize> {
        let long = self.long_dims();
        (0..self.shape.len()).filter(|dim| !long.contains(dim)).chain(long.iter().rev().copied()).collect()
    }

    /// These elements as a slice of the nested `whole`, if they are one.
    pub fn cut_from(&self, whole: &Layout) -> Option<Cut> {
        let rank = whole.shape.len();
        let mut cut = Cut {
            dims: whole.outermost_first(),
            shape: vec![Size::ONE; rank],
            starts: vec![Size::ZERO; rank],
            steps: vec![1; rank],
        };
        let (mut rest, mut unplaced) = (&self.offset - &whole.offset, self.long_dims());
        if rest.less(0) || !whole.is_nested() || is_empty(&whole.shape) {
            return None;
        }
        for dim in whole.long_dims().into_iter().rev() {
            let stride = &whole.strides[dim];
            cut.starts[dim] = rest.floor_div(stride);
            rest = rest - &cut.starts[dim] * stride;
            if let Some(own) = unplaced.pop_if(|own| !self.strides[*own].less(stride)) {
                cut.steps[dim] = shape::Ask::specialize(&self.strides[own].floor_div(stride));
                cut.shape[dim] = self.shape[own].clone();
                self.strides[own].equals(stride * cut.steps[dim]).then_some(())?;
            }
            (&cut.starts[dim] + (&cut.shape[dim] - 1) * cut.steps[dim])
                .less(&whole.shape[dim])
                .then_some(())?;
        }
        (unplaced.is_empty() && rest.equals(0)).then_some(cut)
    }

    /// The layout that finds these elements in a vector of those of `whole`, from the outermost in memory. There is
    /// none if they may lie in its gaps or beyond its ends.
    pub fn among(&self, whole: &Layout) -> Option<Layout> {
        if self.offset.less(0) || (&self.offset + self.span()).exceeds(whole.span()) {
            return None;
        }
        if whole.is_dense() {
            return Some(self.clone());
        }
        // Each run of dims that steps evenly through memory is an extent, a stride, and its stride in the vector.
        let (mut runs, mut inner) = (Vec::<[Size; 3]>::new(), Size::ONE);
        for dim in whole.long_dims() {
            let (extent, stride) = (&whole.shape[dim], &whole.strides[dim]);
            match runs.last_mut() {
                _ if stride.equals(0) => {}
                Some([length, step, _]) if stride.equals(&*length * &*step) => *length = &*length * extent,
                _ => runs.push([extent.clone(), stride.clone(), inner.clone()]),
            }
            inner = inner * extent;
        }
        let mut reached = vec![Size::ZERO; runs.len()];
        let mut translate = |distance: &Size, times: Size| {
            let (mut rest, mut translated) =
                (if times.equals(0) { Size::ZERO } else { distance.clone() }, Size::ZERO);
            for ([_, step, packed], reached) in runs.iter().zip(&mut reached).rev() {
                let count = rest.floor_div(step);
                (rest, translated) = (rest - &count * step, translated + &count * packed);
                *reached = &*reached + count * &times;
            }
            rest.equals(0).then_some(translated)
        };
        let offset = translate(&self.offset, Size::ONE)?;
        let strides =
            self.strides.iter().zip(&self.shape).map(|(stride, extent)| translate(stride, extent - 1));
        let strides = strides.collect::<Option<_>>()?;
        let inside = reached.iter().zip(&runs).all(|(reached, [extent, ..])| reached.less(extent));
        inside.then(|| Layout { shape: self.shape.clone(), strides, offset })
    }

    /// Whether the elements fill a range of memory, each once.
    pub fn is_dense(&self) -> bool {
        self.is_contiguous() || self.is_dense_in(self.long_dims())
    }

    /// Whether each stride steps over all that the smaller ones reach, so that no elements coincide.
    pub fn is_nested(&self) -> bool {
        let mut reach = Size::ZERO;
        self.is_contiguous()
            || self.long_dims().into_iter().all(|dim| {
                let clears = reach.less(&self.strides[dim]);
                reach = &reach + (&self.shape[dim] - 1) * &self.strides[dim];
                clears
            })
    }

    pub fn is_expanded(&self) -> bool {
        let mut dims = self.shape.iter().zip(&self.strides);
        !self.is_contiguous() && dims.any(|(extent, stride)| stride.equals(0) && extent.exceeds(1))
    }

    /// How many elements lie from the first to the last.
    pub fn span(&self) -> Size {
        if is_empty(&self.shape) {
            return Size::ZERO;
        }
        self.shape.iter().zip(&self.strides).map(|(extent, stride)| (extent - 1) * stride).sum::<Size>() + 1
    }

    /// The strides of a copy in this format, as in `empty_like`.
    pub fn copied(&self, format: Option<MemoryFormat>) -> Result<Vec<Size>> {
        match format {
            None | Some(MemoryFormat::Preserve) => Ok(self.preserved()),
            Some(format) => format.strides(&self.shape),
        }
    }

    pub fn preserved(&self) -> Vec<Size> {
        if self.is_dense() { self.strides.clone() } else { in_stride_order(&self.shape, &[&self.strides]) }
    }

    /// ATen's `suggest_memory_format`: channels-last if the strides grow in that order, gaps or not.
    pub fn suggested_format(&self) -> MemoryFormat {
        let format = match self.shape.len() {
            4 => MemoryFormat::ChannelsLast,
            5 => MemoryFormat::ChannelsLast3d,
            _ => return MemoryFormat::Contiguous,
        };
        let mut least = Size::ZERO;
        let grows = channels_last_order(self.shape.len()).all(|dim| {
            // With nothing but channels in a sample, the format is ambiguous.
            let ambiguous = dim == 0 && least.equals(&self.strides[1]);
            let fits = !self.shape[dim].equals(0) && !self.strides[dim].less(&least) && !ambiguous;
            least = &self.strides[dim] * &self.shape[dim];
            fits
        });
        if grows && !self.strides[1].equals(0) { format } else { MemoryFormat::Contiguous }
    }

    /// ATen's `is_contiguous(format)`.
    pub fn is_in(&self, format: MemoryFormat) -> bool {
        match (format, self.shape.len()) {
            (MemoryFormat::Contiguous | MemoryFormat::Preserve, _) => self.is_contiguous(),
            (MemoryFormat::ChannelsLast, rank @ 4) | (MemoryFormat::ChannelsLast3d, rank @ 5) => {
                self.is_dense_in(channels_last_order(rank))
            }
            _ => false,
        }
    }

    /// The format that the elements are in, or else the suggested one.
    pub fn channel_format(&self) -> MemoryFormat {
        let formats = [MemoryFormat::Contiguous, MemoryFormat::ChannelsLast, MemoryFormat::ChannelsLast3d];
        formats.into_iter().find(|&format| self.is_in(format)).unwrap_or_else(|| self.suggested_format())
    }

    /// The strides of these elements broadcast to `shape`.
    pub fn expanded(&self, shape: &[Size]) -> Vec<Size> {
        let mut strides = vec![Size::ZERO; shape.len() - self.shape.len()];
        let dims = self.shape.iter().zip(&shape[strides.len()..]).zip(&self.strides);
        strides.extend(dims.map(|((from, to), stride)| {
            if from != to && from.equals(1) && !to.equals(1) { Size::ZERO } else { stride.clone() }
        }));
        strides
    }

    /// The strides that show these elements in row-major order as `shape`, if there are any.
    pub fn viewed_as(&self, shape: &[Size]) -> Option<Vec<Size>> {
        // Dims of size 1 get eager's strides too, since those can decide the layout of a later result.
        let empty = is_empty(&self.shape);
        if self.shape == shape && (empty || !shape.iter().any(|extent| extent.equals(1))) {
            return Some(self.strides.clone());
        }
        if empty || (self.is_contiguous() && self.strides.last().is_none_or(|stride| stride.equals(1))) {
            return Some(contiguous(shape));
        }
        // Each run of dims that steps evenly through memory has to be cut into whole new dims.
        let (mut strides, mut next) = (vec![Size::ZERO; shape.len()], shape.len());
        let (mut step, mut run, mut cut) = (self.strides.last()?, Size::ONE, Size::ONE);
        for dim in (0..self.shape.len()).rev() {
            run = run * &self.shape[dim];
            if dim > 0 && (self.shape[dim - 1].equals(1) || self.strides[dim - 1].equals(&run * step)) {
                continue;
            }
            while next > 0 && (cut.less(&run) || shape[next - 1].equals(1)) {
                next -= 1;
                strides[next] = &cut * step;
                cut = cut * &shape[next];
            }
            if !cut.equals(&run) {
                return None;
            }
            (step, run, cut) = (&self.strides[dim.saturating_sub(1)], Size::ONE, Size::ONE);
        }
        Some(strides)
    }
}

/// The strides that `TensorIterator` gives the result of an elementwise operator.
pub fn elementwise(shape: &[Size], operands: &[Layout]) -> Vec<Size> {
    let all = |test: &dyn Fn(&Layout) -> bool| operands.iter().all(test);
    if shape.len() < 2 {
        return contiguous(shape);
    }
    if all(&|operand| same_sizes(&operand.shape, shape)) {
        if all(&Layout::is_contiguous) {
            return contiguous(shape);
        }
        if shape.len() == 4 && all(&|operand| operand.is_dense_in(channels_last_order(4))) {
            return channels_last(shape);
        }
        if all(&|operand| operand.is_dense() && same_sizes(&operand.strides, &operands[0].strides)) {
            return operands[0].strides.clone();
        }
    }
    let strides: Vec<Vec<Size>> = operands.iter().map(|operand| operand.expanded(shape)).collect();
    in_stride_order(shape, &strides.iter().collect::<Vec<_>>())
}

/// Dense strides in the order of the first operand that has an opinion on each pair of dims.
fn in_stride_order(shape: &[Size], operands: &[&Vec<Size>]) -> Vec<Size> {
    let belongs_outside = |inner: usize, outer: usize| {
        let mut voters =
            operands.iter().filter(|strides| !strides[inner].equals(0) && !strides[outer].equals(0));
        voters.find_map(|strides| match compare(&strides[inner], &strides[outer]) {
            Ordering::Equal => shape[inner].exceeds(&shape[outer]).then_some(true),
            order => Some(order.is_gt()),
        })
    };
    // The relation is not transitive, so the result depends on this being eager's insertion sort.
    let mut order: Vec<usize> = (0..shape.len()).rev().collect();
    for mut moving in 1..order.len() {
        for earlier in (0..moving).rev() {
            match belongs_outside(order[earlier], order[moving]) {
                Some(true) => {
                    order.swap(earlier, moving);
                    moving = earlier;
                }
                Some(false) => break,
                None => {}
            }
        }
    }
    dense(shape, order)
}
