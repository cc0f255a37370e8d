//! Prefetches that let a contraction's arithmetic hide the time that its weights take to arrive.

use primfuse_ir::Size;

use super::{Contraction, volume};
use crate::axes::Axes;
use crate::stage::Tensors;
use crate::{Address, Expr, Jam, Loop, Nest, Place};

/// How many rows ahead a copy of far-apart rows asks for memory.
const ROWS_AHEAD: i64 = 8;
const FEWEST_ROWS: i64 = 48;
/// A factor with more elements comes from beyond the second-level cache.
const UNCACHED_ELEMENTS: i64 = 128 * 1024;

/// Makes a copy of far-apart rows ask for later ones. `inner` loops lie within that over the rows.
pub(super) fn ask_ahead(copy: &mut Nest, inner: usize) {
    let ahead = copy.body.loads().next().zip(copy.kept.iter().nth_back(inner)).map(|(from, row)| {
        let later = |symbol| (symbol == row.counter).then(|| Size::from(symbol) + ROWS_AHEAD);
        Expr::Prefetch(Address { buffer: from.buffer, offset: from.offset.substitute(&later) })
    });
    copy.body.exprs.extend(ahead);
}

fn is_uncached(from: &Address, tensors: &Tensors, axes: &Axes) -> bool {
    tensors[from.buffer].place != Place::Scratch && tensors[from.buffer].elements(axes) > UNCACHED_ELEMENTS
}

impl Contraction {
    /// Asks for the factor's rows of the next register tile, `pace` elements for each term, if they are contiguous.
    pub(super) fn next_rows(
        &self,
        factor: usize,
        jam: Jam,
        pace: i64,
        tensors: &Tensors,
        axes: &Axes,
    ) -> Option<Expr<Address>> {
        let (from, term) = (self.factors[factor].loads().next()?, self.reduced.last()?);
        let row = from.offset.stride_along(jam.counter)?;
        let is_contiguous =
            from.offset.stride_along(term.counter)? == Size::ONE && (pace == 1 || row == term.extent);
        let offset = &from.offset + row * jam.copies as i64 + Size::from(term.counter) * (pace - 1);
        (is_uncached(from, tensors, axes) && is_contiguous)
            .then_some(Expr::Prefetch(Address { buffer: from.buffer, offset }))
    }

    /// The element `step` after the first of the current panel.
    fn after_panel(&self, from: &Address, lanes: &Loop, step: Size) -> Address {
        let is_inner =
            |symbol| symbol == lanes.counter || self.reduced.iter().any(|term| term.counter == symbol);
        let first = from.offset.substitute(&|symbol| is_inner(symbol).then_some(Size::ZERO));
        Address { buffer: from.buffer, offset: first + step }
    }
}

/// The part of a factor that takes the place of the current panel.
pub(super) struct NextPanel {
    start: Address,
    lanes: i64,
    /// How far apart its terms lie, unless it is one contiguous run.
    row: Option<Size>,
}

impl NextPanel {
    /// `lanes` count through a panel, and `width` is that of all panels of the tile.
    pub fn new(
        own: &Contraction,
        factor: usize,
        lanes: &Loop,
        width: &Size,
        tensors: &Tensors,
        axes: &Axes,
    ) -> Option<NextPanel> {
        let from = own.factors[factor].loads().next().filter(|from| is_uncached(from, tensors, axes))?;
        let (stride, terms) = (from.offset.stride_along(lanes.counter)?, volume(&own.reduced, axes));
        let (step, row) = match &own.reduced[..] {
            _ if stride == terms.into() => (width * terms, None),
            [term] if stride == Size::ONE => {
                let row = from.offset.stride_along(term.counter)?;
                (if own.sum.accumulate { &row * &term.extent } else { width.clone() }, Some(row))
            }
            _ => return None,
        };
        let start = own.after_panel(from, lanes, step);
        let lanes = axes.hint(&axes.upper_bound(width)).min(axes.hint(&lanes.extent));
        Some(NextPanel { start, lanes, row })
    }

    /// For a factor that lies in panels already, and is read where it lies.
    pub fn in_place(
        own: &Contraction,
        factor: usize,
        lanes: &Loop,
        tensors: &Tensors,
        axes: &Axes,
    ) -> Option<NextPanel> {
        let from = own.factors[factor].loads().next().filter(|from| is_uncached(from, tensors, axes))?;
        let (width, terms) = (lanes.extent.as_const()?, volume(&own.reduced, axes));
        let step_of = |own: &Loop| from.offset.stride_along(own.counter);
        let is_panel = step_of(lanes)? == Size::ONE
            && own.reduced.iter().any(|term| step_of(term) == Some(width.into()));
        let step = own.side(factor).last().map_or(Some((width * terms).into()), step_of)?;
        is_panel.then(|| NextPanel { start: own.after_panel(from, lanes, step), lanes: width, row: None })
    }

    /// Each register tile asks for its share, spread evenly over its terms.
    pub fn prefetch(self, reduced: &[Loop], rows: &Loop, jam: Jam, axes: &Axes) -> Expr<Address> {
        let term = reduced.iter().fold(Size::ZERO, |flat, own| flat * &own.extent + own.counter);
        let (terms, height) = (volume(reduced, axes), axes.hint(&rows.extent));
        // A plan that serves fewer rows too has to have asked for all by the end of those.
        let height = if rows.extent.as_const().is_some() { height } else { height.min(FEWEST_ROWS) };
        let shares = (height / jam.copies as i64).max(1);
        let progress = match self.row {
            Some(row) => {
                row * ((Size::from(jam.counter) * terms).floor_div(height)
                    + term.floor_div(1 << shares.ilog2()))
            }
            None => {
                Size::from(jam.counter) * (self.lanes * terms / height)
                    + term * ((self.lanes + shares - 1) / shares)
            }
        };
        Expr::Prefetch(Address { offset: self.start.offset + progress, ..self.start })
    }
}
