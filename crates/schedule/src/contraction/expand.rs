//! Makes the nests of one tile of a contraction: those that pack factors, the one that multiplies, and the one
//! that moves the sums to where they belong.

use primfuse_ir::{Binary, Elementwise, Size};

use super::lookahead::{NextPanel, ask_ahead};
use super::registers::{self, RegisterTile};
use super::strategy::planned_length;
use super::{Contraction, Strategy, in_memory_order, is_contiguous, volume};
use crate::axes::{Axes, Axis};
use crate::body::BodyBuilder;
use crate::nest::{coalesce, strip_mine};
use crate::stage::Tensors;
use crate::{Address, Body, Expr, Jam, Loop, Nest, NestKind, Sink, Target};

/// The most terms in one running sum.
const LONGEST_RUN: i64 = 768;
const SHORTEST_RUN: i64 = 7;
/// With fewer terms, a strip of rows stays in the first cache however it lies.
const SHORTEST_TRANSPOSED: i64 = 64;
/// Cycles for finding one coordinate of a row by division.
const DIVISION: f64 = 10.0;

/// Gives the nests that pack, and then the others.
pub(crate) fn expand(
    draft: Nest,
    strategy: Strategy,
    tensors: &mut Tensors,
    axes: &mut Axes,
) -> (Vec<Nest>, Vec<Nest>) {
    let mut expander = Expander {
        own: Contraction::new(draft),
        rows: strategy.rows,
        packs_each_tile: strategy.packs_each_tile,
        tensors,
        axes,
        packs: Vec::new(),
    };
    // Within a tile, loops may be missing or may have joined.
    let own = &expander.own;
    let is_vector = |candidate: &Loop| Some(candidate.counter) == strategy.vector;
    let nests = match own.kept.iter().position(is_vector) {
        Some(vector) => expander.across_outputs(vector, strategy.packs),
        None if own.reduced.iter().any(is_vector) || own.kept.is_empty() => vec![expander.along_terms()],
        None => expander.across_outputs(own.kept.len() - 1, [false; 2]),
    };
    (expander.packs, nests)
}

struct Expander<'a> {
    own: Contraction,
    /// See [`Strategy::rows`].
    rows: usize,
    packs_each_tile: bool,
    tensors: &'a mut Tensors,
    axes: &'a mut Axes,
    packs: Vec<Nest>,
}

fn load(address: Address) -> Body<Address> {
    Body { exprs: vec![Expr::Load(address)], sinks: Vec::new() }
}

fn remove(loops: &mut Vec<Loop>, removed: &[Loop]) {
    loops.retain(|own| removed.iter().all(|other| other.counter != own.counter));
}

fn panel_width(lanes: &Loop, tile: RegisterTile, target: Target) -> i64 {
    let width = tile.columns * target.lanes;
    match lanes.extent.as_const() {
        // One panel of a known width needs no masks.
        Some(narrow) if narrow < 3 * width && narrow % width != 0 => target.padded(narrow),
        _ => width,
    }
}

impl Expander<'_> {
    /// The element of a new scratch buffer that holds one for each iteration of the loops, in their order.
    fn scratch(&mut self, loops: &[Loop]) -> Address {
        let (mut offset, mut elements) = (Size::ZERO, Size::ONE);
        for own in loops.iter().rev() {
            offset = offset + &elements * own.counter;
            elements = elements * self.axes.upper_bound(&own.extent);
        }
        Address { buffer: self.tensors.add_scratch(self.own.dtype(), elements), offset }
    }

    /// Makes the factor a load from a copy that is laid out by `layout`, and written in the order of `loops`.
    fn pack(&mut self, factor: usize, layout: &[Loop], loops: Vec<Loop>) -> &mut Nest {
        let copy = self.scratch(layout);
        let mut body = std::mem::replace(&mut self.own.factors[factor], load(copy.clone()));
        body.sinks.push(Sink::Store(copy, body.last()));
        self.packs.push(Nest::new(NestKind::Free, loops, Vec::new(), body));
        self.packs.last_mut().expect("just pushed")
    }

    /// Packs a factor that varies along the vectors, so that each panel is read from start to end.
    fn pack_panels(
        &mut self,
        factor: usize,
        panels: Option<&Loop>,
        lanes: &Loop,
        width: i64,
        is_padded: bool,
    ) {
        let source = &self.own.factors[factor];
        let [mut kept, terms] = [&self.own.kept, &self.own.reduced].map(|loops| {
            let loops: Vec<Loop> = loops.iter().filter(|own| source.mentions(own.counter)).cloned().collect();
            in_memory_order(&loops, source, self.axes)
        });
        let panels = panels.map_or(&[][..], std::slice::from_ref);
        remove(&mut kept, panels);
        let is_copy = is_contiguous(source, lanes.counter);
        // If the copy stays fast, the terms take the other factor's order, so that their loops can join.
        let is_fast = is_copy
            || terms.last().is_some_and(|inner| self.axes.hint(&inner.extent) >= 2 * self.axes.target.lanes);
        let summed = if is_fast {
            in_memory_order(&terms, &self.own.factors[1 - factor], self.axes)
        } else {
            terms.clone()
        };
        let layout =
            [&kept, panels, &summed, &[Loop { counter: lanes.counter, extent: width.into() }]].concat();
        let nest = self.pack(factor, &layout, terms);
        coalesce(&mut nest.kept, &mut nest.body);
        if is_copy {
            ask_ahead(nest, 0);
        }
        nest.kept =
            if is_copy { [&kept, &nest.kept, panels].concat() } else { [&kept, panels, &nest.kept].concat() };
        nest.kept.push(lanes.clone());
        nest.vector = Some(lanes.counter);
        if is_padded {
            self.clear_last_panel(factor, layout, panels.first());
        }
    }

    /// Puts zeros where the factor's copy will not reach. Stale bits there could be subnormal, and so slow.
    fn clear_last_panel(&mut self, factor: usize, mut layout: Vec<Loop>, panels: Option<&Loop>) {
        let last = |symbol| panels.filter(|own| own.counter == symbol).map(|own| &own.extent - 1);
        let copy = self.own.factors[factor].substitute(last).loads().next().expect("the copy").clone();
        let mut body = Body { exprs: vec![Expr::Constant(self.own.sum.identity[0])], sinks: Vec::new() };
        body.sinks.push(Sink::Store(copy, body.last()));
        remove(&mut layout, panels.map_or(&[], std::slice::from_ref));
        self.packs.insert(self.packs.len() - 1, Nest::new(NestKind::Free, layout, Vec::new(), body));
    }

    /// Packs a factor that is broadcast, so that each row's terms lie side by side.
    fn pack_rows(&mut self, factor: usize) {
        let mut loops = in_memory_order(&self.own.loops_of(factor), &self.own.factors[factor], self.axes);
        let is_transposed = match (&self.own.reduced[..], &loops[..]) {
            ([only], [.., term, _]) => only == term && self.axes.hint(&term.extent) >= SHORTEST_TRANSPOSED,
            _ => false,
        };
        if !is_transposed {
            return ask_ahead(self.pack(factor, &loops, loops.clone()), 1);
        }
        let last = loops.len() - 1;
        loops.swap(last - 1, last);
        self.pack(factor, &loops, loops.clone());
        // A few whole rows of the source are read at a time.
        let nest = self.packs.last_mut().expect("just packed");
        let blocks =
            strip_mine(&mut nest.kept[last], 2 * self.axes.target.lanes, &mut [&mut nest.body], self.axes);
        nest.vector = Some(nest.kept[last].counter);
        nest.kept.splice(last - 1..last - 1, blocks);
    }

    /// Shortens the vector loop to one panel, and gives the loop over the panels.
    fn cut_into_panels(&mut self, lanes: &mut Loop, width: i64) -> Option<Loop> {
        let mut output = load(self.own.output().clone());
        let [first, second] = &mut self.own.factors;
        let panels = strip_mine(lanes, width, &mut [first, second, &mut output], self.axes);
        self.own.sum.outputs = output.loads().cloned().collect();
        self.own.kept.extend(panels.clone());
        panels
    }

    /// Makes the sums go to scratch, with this kept loop innermost, and gives the nest that moves them on.
    fn stage_output(&mut self, vector: usize) -> Nest {
        let mut layout = self.own.kept.clone();
        let Loop { counter, extent } = layout.remove(vector);
        layout.push(Loop {
            counter,
            extent: self.axes.upper_bound(&extent).ceil_div(self.axes.target.lanes) * self.axes.target.lanes,
        });
        let staged = self.scratch(&layout);
        let output = std::mem::replace(&mut self.own.sum.outputs[0], staged.clone());
        let mut builder = BodyBuilder::default();
        let mut value = builder.push(Expr::Load(staged));
        if std::mem::take(&mut self.own.sum.accumulate) {
            let earlier = builder.push(Expr::Load(output.clone()));
            value = builder.push(Expr::Apply(Elementwise::Binary(Binary::Add), vec![earlier, value]));
        }
        builder.body.sinks.push(Sink::Store(output, value));
        Nest::new(NestKind::Free, self.own.kept.clone(), Vec::new(), builder.body)
    }

    /// The loops that give the rows of the register tile: the best single one, or all as one.
    fn row_loops(&self, side: Vec<Loop>, width: i64, rows_vary: bool) -> (Vec<Loop>, RegisterTile) {
        let (terms, all_rows) = (volume(&self.own.reduced, self.axes), volume(&side, self.axes));
        let singles = side.iter().rev().map(|own| vec![own.clone()]);
        let choices = singles.chain([side.clone()]).map(|loops| {
            let rows = volume(&loops, self.axes);
            let mut tile =
                registers::across_outputs(self.axes.target, rows, width, terms, self.own.parts(), rows_vary);
            let divisions = rows * loops.len().saturating_sub(1) as i64;
            tile.cycles = (tile.cycles + divisions as f64 * DIVISION) * (all_rows / rows) as f64;
            (loops, tile)
        });
        choices.min_by(|a, b| a.1.cycles.total_cmp(&b.1.cycles)).expect("a choice")
    }

    fn substitute(&mut self, replacement: impl Fn(Axis) -> Option<Size>) {
        self.own.factors = self.own.factors.each_ref().map(|factor| factor.substitute(&replacement));
        self.own.sum.outputs[0].offset = self.own.output().offset.substitute(&replacement);
    }

    /// One loop in the place of several, whose counters it gives by division.
    fn flatten(&mut self, loops: &[Loop]) -> Option<Loop> {
        let [_, _, ..] = loops else { return loops.first().cloned() };
        let extent: Size = loops.iter().map(|own| &own.extent).product();
        let counter = self.axes.add_opaque(self.axes.upper_bound(&extent), 0);
        let mut rest = Size::from(counter);
        for (position, own) in loops.iter().enumerate().rev() {
            let digit = if position == 0 { rest.clone() } else { rest.modulo(&own.extent) };
            self.substitute(|symbol| (symbol == own.counter).then(|| digit.clone()));
            rest = rest.floor_div(&own.extent);
        }
        Some(Loop { counter, extent })
    }

    fn across_outputs(&mut self, vector: usize, packs: [bool; 2]) -> Vec<Nest> {
        let (rows, shared) = (self.rows, 1 - self.rows);
        let mut lanes = self.own.kept[vector].clone();
        let varies = self.own.factors.each_ref().map(|factor| factor.mentions(lanes.counter));
        let mut side = self.own.side(rows);
        remove(&mut side, std::slice::from_ref(&lanes));
        let (whole_width, width) = (lanes.extent.clone(), self.axes.hint(&lanes.extent));
        let is_strided = self.own.output().offset.stride_along(lanes.counter) != Some(Size::ONE);
        // From one scratch buffer to another, a ragged end can be filled up to a whole vector.
        let is_padded = is_strided
            && packs[shared]
            && !varies[rows]
            && whole_width.modulo(self.axes.target.lanes) != Size::ZERO;
        let planned = planned_length(std::slice::from_ref(&lanes), self.axes);
        let planned = if is_padded { self.axes.target.padded(planned) } else { planned };
        let (row_loops, tile) = self.row_loops(side.clone(), planned, varies[rows]);

        let mover = is_strided.then(|| self.stage_output(vector));
        self.own.kept.remove(vector);
        let panel_width = panel_width(&lanes, tile, self.axes.target);
        let has_panels = (0..2).any(|factor| packs[factor] && varies[factor]);
        let panels = has_panels.then(|| self.cut_into_panels(&mut lanes, panel_width)).flatten();
        let next_panel = match self.packs_each_tile {
            true => NextPanel::new(&self.own, shared, &lanes, &whole_width, self.tensors, self.axes),
            false if packs[shared] => None,
            false => NextPanel::in_place(&self.own, shared, &lanes, self.tensors, self.axes),
        };
        for factor in (0..2).filter(|&factor| packs[factor]) {
            if varies[factor] {
                self.pack_panels(factor, panels.as_ref(), &lanes, panel_width, is_padded);
            } else {
                self.pack_rows(factor);
            }
        }
        if is_padded {
            lanes.extent = lanes.extent.ceil_div(self.axes.target.lanes) * self.axes.target.lanes;
        }
        self.own.order_sum(rows, self.axes);
        // A loop of a few terms is not worth its overhead, unless it is a window that gets unrolled.
        let length = |own: &Loop| self.axes.hint(&own.extent);
        if !varies[rows] && self.own.reduced.last().is_some_and(|inner| length(inner) < SHORTEST_RUN) {
            self.own.reduced.sort_by_key(length);
        }

        let row_loop = self.flatten(&row_loops);
        remove(&mut self.own.kept, &row_loops);
        remove(&mut side, &row_loops);
        side.extend(row_loop.clone());
        // The rows stay in the first cache while all panels pass by, unless those overflow the second.
        let shared_bytes = volume(&self.own.reduced, self.axes) * width * self.own.dtype().bytes() as i64;
        let mut inner = [side, Vec::from_iter(panels)];
        if packs[shared] && shared_bytes > 2 * self.axes.target.resident_bytes() {
            inner.reverse();
        }
        let mut kept = self.own.kept.clone();
        remove(&mut kept, &inner.concat());
        kept.extend(inner.concat().into_iter().chain([lanes.clone()]));

        let mut body = self.own.body();
        let jam = row_loop
            .as_ref()
            .filter(|_| tile.rows > 1)
            .map(|own| Jam { counter: own.counter, copies: tile.rows as usize });
        body.exprs.extend(match (jam.filter(|_| !varies[rows]), next_panel, &row_loop) {
            (Some(jam), Some(next), Some(rows)) => {
                Some(next.prefetch(&self.own.reduced, rows, jam, self.axes))
            }
            (Some(jam), ..) => self.own.next_rows(rows, jam, tile.rows, self.tensors, self.axes),
            _ => None,
        });
        let blocked = self.block_sum(&mut body);
        let kind = NestKind::Contraction { vectors: tile.columns as usize, blocked };
        let nest = Nest::new(kind, kept, self.own.reduced.clone(), body);
        [Nest { vector: Some(lanes.counter), jams: Vec::from_iter(jam), ..nest }]
            .into_iter()
            .chain(mover)
            .collect()
    }

    /// Gives the number of outer reduced loops that keep totals of their own.
    fn block_sum(&mut self, body: &mut Body<Address>) -> usize {
        let reduced = &mut self.own.reduced;
        if let Some(inner) = reduced.last_mut() {
            let length = self.axes.hint(&inner.extent);
            let is_even = |block: &i64| inner.extent == length.into() && length % block == 0;
            let block = (LONGEST_RUN / 3..=LONGEST_RUN).rev().find(is_even).unwrap_or(LONGEST_RUN);
            if let Some(blocks) = strip_mine(inner, block, &mut [body], self.axes) {
                reduced.insert(reduced.len() - 1, blocks);
                return reduced.len() - 1;
            }
        }
        (0..reduced.len().saturating_sub(1))
            .filter(|&level| volume(&reduced[level..], self.axes) > LONGEST_RUN)
            .count()
    }

    fn along_terms(&mut self) -> Nest {
        self.own.order_sum(0, self.axes);
        let [rows, columns] = [self.rows, 1 - self.rows]
            .map(|factor| self.own.side(factor).into_iter().max_by_key(|own| self.axes.hint(&own.extent)));
        let [height, width] =
            [&rows, &columns].map(|own| own.as_ref().map_or(1, |own| self.axes.hint(&own.extent)));
        let tile = registers::along_terms(
            self.axes.target,
            height,
            width,
            volume(&self.own.reduced, self.axes),
            self.own.parts(),
        );
        let (mut kept, mut jams) = (self.own.kept.clone(), Vec::new());
        let mut body = self.own.body();
        for (own, copies) in [(rows, tile.rows), (columns, tile.columns)] {
            let Some(own) = own else { continue };
            jams.push(Jam { counter: own.counter, copies: copies as usize });
            remove(&mut kept, std::slice::from_ref(&own));
            kept.push(own);
        }
        body.exprs.extend(
            jams.first().and_then(|&jam| self.own.next_rows(self.rows, jam, 1, self.tensors, self.axes)),
        );
        let nest =
            Nest::new(NestKind::Contraction { vectors: 1, blocked: 0 }, kept, self.own.reduced.clone(), body);
        Nest { vector: nest.reduced.last().map(|own| own.counter), jams, ..nest }
    }
}
