//! Arranges the loops within a tile.

use primfuse_ir::Size;

use crate::axes::{Axes, Axis};
use crate::body::BodyBuilder;
use crate::stage::Tensors;
use crate::{Address, Body, Combine, Expr, Loop, Nest, Place, Sink, cost};

/// Merging stops here, before the live values outnumber the registers by far.
const MAX_EXPRS: usize = 256;
const MAX_SINKS: usize = 12;
/// The lanes that the choice of a vector axis reckons with.
const LANES: i64 = 8;
/// From this extent on, an axis fills its vectors well.
const LONG: i64 = 16;
/// The cost of loading or storing elements one lane at a time, and of finding each one's address on its own.
const STRIDED_ACCESS: i64 = 12;
const IRREGULAR_ACCESS: i64 = 60;
/// The cost of folding the lanes of one accumulator together.
const ACROSS_LANES: i64 = 16;
/// How many terms a vector loop, and a loop over single rows, may add in one run.
const VECTOR_SUM_BLOCK: i64 = 2048;
const SERIAL_SUM_BLOCK: i64 = 64;

/// One stage within a tile, with its loops in memory order.
pub(crate) struct Draft {
    pub kept: Vec<Loop>,
    pub reduced: Vec<Loop>,
    pub body: Body<Address>,
}

pub(crate) fn arrange(drafts: Vec<Draft>, outer: &[Axis], tensors: &Tensors, axes: &mut Axes) -> Vec<Nest> {
    let mut nests = merge(drafts, outer);
    let loaded: Vec<_> =
        nests.iter().flat_map(|nest| nest.body.loads()).map(|address| address.buffer).collect();
    let is_unread = |to: &Address| tensors[to.buffer].place == Place::Scratch && !loaded.contains(&to.buffer);
    for nest in &mut nests {
        nest.body.sinks.retain(|sink| !matches!(sink, Sink::Store(to, _) if is_unread(to)));
        coalesce(&mut nest.kept, &mut nest.body);
        coalesce(&mut nest.reduced, &mut nest.body);
        choose_vector_axis(nest, axes);
        block_sums(nest, axes);
    }
    nests
}

fn substitute(body: &Body<Address>, replacement: impl Fn(Axis) -> Option<Size>) -> Body<Address> {
    let replace = |size: &Size| size.substitute(&replacement);
    body.map(|address| Address { buffer: address.buffer, offset: replace(&address.offset) }, replace)
}

/// A nest that later drafts may join.
struct OpenNest {
    loops: Vec<Loop>,
    /// How many of the loops are reduced, once it holds a reduction.
    reduced: Option<usize>,
    builder: BodyBuilder<Address>,
}

/// Puts each draft into the latest nest with the same loops that it can legally join.
fn merge(drafts: Vec<Draft>, outer: &[Axis]) -> Vec<Nest> {
    let mut nests: Vec<OpenNest> = Vec::new();
    'drafts: for Draft { kept, reduced, body } in drafts {
        let folded = body.reductions().next().map(|_| reduced.len());
        let loops = [kept, reduced].concat();
        for nest in nests.iter_mut().rev() {
            if nest.has_room(&loops, folded, &body, outer) {
                let counter = |own| {
                    Some(nest.loops[loops.iter().position(|other| other.counter == own)?].counter.into())
                };
                let renamed = substitute(&body, counter);
                if nest.meets_only_pointwise(&renamed) {
                    nest.builder.append(renamed);
                    nest.reduced = nest.reduced.or(folded);
                    continue 'drafts;
                }
            }
            if hazards(&nest.builder.body, &body).next().is_some() {
                break;
            }
        }
        let mut builder = BodyBuilder::default();
        builder.append(body);
        nests.push(OpenNest { loops, reduced: folded, builder });
    }
    let close = |OpenNest { mut loops, reduced, builder }| {
        let reduced = loops.split_off(loops.len() - reduced.unwrap_or(0));
        Nest { kept: loops, reduced, vector: None, body: builder.body }
    };
    nests.into_iter().map(close).collect()
}

/// The pairs of a store and a load, in either order, that use one buffer.
fn hazards<'a>(
    first: &'a Body<Address>,
    second: &'a Body<Address>,
) -> impl Iterator<Item = (&'a Address, &'a Address)> {
    let pairs = |writer: &'a Body<Address>, reader: &'a Body<Address>| {
        writer.stores().flat_map(move |to| {
            reader.loads().filter(|from| from.buffer == to.buffer).map(move |from| (to, from))
        })
    };
    pairs(first, second).chain(pairs(second, first))
}

impl OpenNest {
    fn has_room(&self, loops: &[Loop], reduced: Option<usize>, body: &Body<Address>, outer: &[Axis]) -> bool {
        let corresponds = |(a, b): (&Loop, &Loop)| {
            a.extent == b.extent
                && (a.counter == b.counter || !outer.contains(&a.counter) && !outer.contains(&b.counter))
        };
        self.loops.len() == loops.len()
            && self.loops.iter().zip(loops).all(corresponds)
            && self.reduced.zip(reduced).is_none_or(|(own, other)| own == other)
            && self.builder.body.exprs.len() + body.exprs.len() <= MAX_EXPRS
            && self.builder.body.sinks.len() + body.sinks.len() <= MAX_SINKS
    }

    /// Whether the body depends on this nest only within one iteration.
    fn meets_only_pointwise(&self, body: &Body<Address>) -> bool {
        let is_folded =
            |to: &Address| self.builder.body.reductions().any(|reduction| reduction.outputs.contains(to));
        hazards(&self.builder.body, body).all(|(to, from)| to == from && !is_folded(to))
    }
}

/// Makes one loop of two wherever the outer continues the inner in every address.
fn coalesce(loops: &mut Vec<Loop>, body: &mut Body<Address>) {
    for position in (1..loops.len()).rev() {
        let (outer, inner) = (&loops[position - 1], &loops[position]);
        let continues =
            |size: &Size| match (size.stride_along(outer.counter), size.stride_along(inner.counter)) {
                (Some(outer_stride), Some(inner_stride)) => outer_stride == inner_stride * &inner.extent,
                _ => false,
            };
        if body.accesses().map(|address| &address.offset).chain(body.indices()).all(continues) {
            let outer = loops.remove(position - 1);
            *body = substitute(body, |counter| (counter == outer.counter).then_some(Size::ZERO));
            loops[position - 1].extent = &loops[position - 1].extent * outer.extent;
        }
    }
}

/// Vectorises the loop along which an element costs least, and moves it inward.
fn choose_vector_axis(nest: &mut Nest, axes: &mut Axes) {
    let bound: Vec<Axis> = nest
        .body
        .exprs
        .iter()
        .filter_map(|expr| if let Expr::Bind(symbol, _) = expr { Some(*symbol) } else { None })
        .collect();
    let arithmetic = cost::of_body(&nest.body);
    let accumulators: i64 = nest.body.reductions().map(|reduction| reduction.inputs.len() as i64).sum();
    let cost_along = |own: &Loop, reduced: bool, axes: &mut Axes| {
        let access = |address: &Address| match address
            .offset
            .stride_along(own.counter)
            .map(|stride| stride.as_const())
        {
            Some(Some(1)) => 0,
            Some(Some(0)) if bound.iter().any(|&symbol| address.offset.mentions(symbol)) => IRREGULAR_ACCESS,
            Some(Some(0)) => 0,
            Some(_) => STRIDED_ACCESS,
            None => IRREGULAR_ACCESS,
        };
        let for_vector = arithmetic + nest.body.accesses().map(access).sum::<i64>();
        // A guard keeps code that was made for a short axis from being used for a long one.
        let is_long = axes.is_guardable(&own.extent)
            && own.extent.as_const().is_none()
            && !axes.guards.less(&own.extent, LONG);
        let extent = axes.hint(&own.extent).max(if is_long { LONG * LANES } else { 1 });
        let vectors = (extent + LANES - 1) / LANES;
        (vectors as f64 * for_vector as f64
            + if reduced { (accumulators * ACROSS_LANES) as f64 } else { 0.0 })
            / extent as f64
    };
    let candidates =
        nest.kept.iter().map(|own| (own, false)).chain(nest.reduced.iter().map(|own| (own, true)));
    let mut best: Option<(f64, Axis)> = None;
    for (own, reduced) in candidates.rev() {
        let cost = cost_along(own, reduced, axes);
        // Memory order wins unless another order is clearly better.
        if best.is_none_or(|(least, _)| cost < 0.9 * least) {
            best = Some((cost, own.counter));
        }
    }
    nest.vector = best.map(|(_, counter)| counter);
    for loops in [&mut nest.kept, &mut nest.reduced] {
        loops.sort_by_key(|own| Some(own.counter) == nest.vector);
    }
}

/// Cuts a long float sum into blocks, since the error of a running total grows with its length.
fn block_sums(nest: &mut Nest, axes: &mut Axes) {
    let has_sum = nest.body.reductions().any(|reduction| matches!(reduction.combine, Combine::FloatSum));
    let Some(inner) = nest.reduced.last_mut().filter(|_| has_sum) else { return };
    let block = if nest.vector == Some(inner.counter) { VECTOR_SUM_BLOCK } else { SERIAL_SUM_BLOCK };
    let longest = axes.upper_bound(&inner.extent);
    if longest.as_const().is_some_and(|extent| extent <= block) {
        return;
    }
    let blocks = Loop { counter: axes.add_opaque(longest, 0), extent: inner.extent.ceil_div(block) };
    let start = Size::from(blocks.counter) * block;
    nest.body = substitute(&nest.body, |counter| (counter == inner.counter).then(|| &start + counter));
    let is_even = inner.extent.modulo(block) == Size::ZERO;
    inner.extent = if is_even { block.into() } else { (&inner.extent - start).minimum(block) };
    nest.reduced.insert(nest.reduced.len() - 1, blocks);
}
