//! Arranges the loops within a tile.

use primfuse_ir::Size;

use crate::axes::{Axes, Axis};
use crate::body::BodyBuilder;
use crate::stage::Tensors;
use crate::{Address, Body, Combine, Jam, Loop, Nest, NestKind, Place, Sink, cost};

/// Merging stops here, before the live values outnumber the registers by far.
const MAX_EXPRS: usize = 256;
const MAX_SINKS: usize = 12;
const MAX_JAMMED_COST: i64 = 1000;
/// From this stride on, each lane lies in a cache line of its own.
const WIDE_STRIDE: i64 = 16;
/// The cost of loading or storing elements one lane at a time, and of finding each one's address on its own.
const STRIDED_ACCESS: i64 = 12;
const IRREGULAR_ACCESS: i64 = 60;
/// The same where the addresses only take an index from data.
const GATHERED_ACCESS: i64 = 24;
/// The cost of loading blocks along another loop, and transposing them in registers.
const TRANSPOSED_LOAD: i64 = 3;

/// The cost of folding the lanes of one accumulator together.
const ACROSS_LANES: i64 = 16;
/// How many terms a vector loop, and a loop over single rows, may add in one run.
const VECTOR_SUM_BLOCK: i64 = 2048;
const SERIAL_SUM_BLOCK: i64 = 64;
const LARGE_BODY: i64 = 60;

pub(crate) fn arrange(drafts: Vec<Nest>, outer: &[Axis], tensors: &Tensors, axes: &mut Axes) -> Vec<Nest> {
    let mut nests = merge(drafts, outer);
    let loaded: Vec<_> =
        nests.iter().flat_map(|nest| nest.body.loads()).map(|address| address.buffer).collect();
    let is_unread = |to: &Address| tensors[to.buffer].place == Place::Scratch && !loaded.contains(&to.buffer);
    for nest in &mut nests {
        nest.body.sinks.retain(|sink| !matches!(sink, Sink::Store(to, _) if is_unread(to)));
        if matches!(nest.kind, NestKind::Contraction { .. }) {
            continue;
        }
        if nest.vector.is_none() {
            coalesce(&mut nest.kept, &mut nest.body);
            coalesce(&mut nest.reduced, &mut nest.body);
            if jam_short_rows(nest, axes) {
                continue;
            }
            choose_vector_axis(nest, tensors, axes);
        }
        jam_transposition(nest, tensors, axes);
    }
    nests.retain(|nest| !nest.body.sinks.is_empty());
    nests
}

/// A nest that later drafts may join. Its body is in the builder.
struct OpenNest {
    nest: Nest,
    builder: BodyBuilder<Address>,
}

fn is_mergeable(nest: &Nest) -> bool {
    nest.kind == NestKind::Free && nest.vector.is_none() && nest.reuse_key.is_none()
}

/// Puts each draft into the latest nest with the same loops that it can legally join.
fn merge(drafts: Vec<Nest>, outer: &[Axis]) -> Vec<Nest> {
    let mut nests: Vec<OpenNest> = Vec::new();
    'drafts: for mut draft in drafts {
        for open in nests.iter_mut().rev().take_while(|_| is_mergeable(&draft)) {
            if open.has_room(&draft, outer) {
                let counter = |own| {
                    let mut pairs = draft.loops().zip(open.nest.loops());
                    pairs.find(|(from, _)| from.counter == own).map(|(_, to)| to.counter.into())
                };
                let renamed = draft.body.substitute(counter);
                if open.meets_only_pointwise(&renamed) {
                    open.builder.append(renamed);
                    if open.nest.reduced.is_empty() {
                        open.nest.reduced = open.nest.kept.split_off(draft.kept.len());
                    }
                    continue 'drafts;
                }
            }
            if hazards(&open.builder.body, &draft.body).next().is_some() {
                break;
            }
        }
        let mut builder = BodyBuilder::default();
        builder.append(std::mem::take(&mut draft.body));
        nests.push(OpenNest { nest: draft, builder });
    }
    nests.into_iter().map(|OpenNest { nest, builder }| Nest { body: builder.body, ..nest }).collect()
}

/// The pairs of a store and a load, in either order, that use one buffer. Two stores need no order: they are
/// either disjoint, or the later is an update, which also loads.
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
    fn has_room(&self, draft: &Nest, outer: &[Axis]) -> bool {
        let body = &draft.body;
        let corresponds = |(a, b): (&Loop, &Loop)| {
            a.extent == b.extent
                && (a.counter == b.counter || !outer.contains(&a.counter) && !outer.contains(&b.counter))
        };
        let both_fold = self.builder.body.reductions().next().and(body.reductions().next()).is_some();
        // Stores that are contiguous along different loops would leave one of them strided.
        let innermost_strides = |nest: &Nest, body: &Body<Address>| {
            let stored = body
                .sinks
                .iter()
                .find_map(|sink| if let Sink::Store(to, _) = sink { Some(to) } else { None });
            stored
                .zip(nest.loops().last())
                .map(|(to, own)| to.offset.stride_along(own.counter) == Some(Size::ONE))
        };
        is_mergeable(&self.nest)
            && self.nest.loops().count() == draft.loops().count()
            && self.nest.loops().zip(draft.loops()).all(corresponds)
            && (!both_fold || self.nest.reduced.len() == draft.reduced.len())
            && innermost_strides(&self.nest, &self.builder.body)
                .zip(innermost_strides(draft, body))
                .is_none_or(|(a, b)| a == b)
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
pub(crate) fn coalesce(loops: &mut Vec<Loop>, body: &mut Body<Address>) {
    for position in (1..loops.len()).rev() {
        let (outer, inner) = (&loops[position - 1], &loops[position]);
        let continues =
            |size: &Size| match (size.stride_along(outer.counter), size.stride_along(inner.counter)) {
                (Some(outer_stride), Some(inner_stride)) => outer_stride == inner_stride * &inner.extent,
                _ => false,
            };
        if body.sizes().all(continues) {
            let outer = loops.remove(position - 1);
            *body = body.substitute(|counter| (counter == outer.counter).then_some(Size::ZERO));
            loops[position - 1].extent = &loops[position - 1].extent * outer.extent;
        }
    }
}

/// Vectorises the loop along which an element costs least, and moves it inward.
fn choose_vector_axis(nest: &mut Nest, tensors: &Tensors, axes: &mut Axes) {
    let (arithmetic, lanes) = (cost::of_body(&nest.body), axes.target.lanes);
    let accumulators: i64 = nest.body.reductions().map(|reduction| reduction.inputs.len() as i64).sum();
    let is_ordered = nest.kind == NestKind::Ordered;
    let scan = nest.body.reductions().next().filter(|_| is_ordered).map(|reduction| &reduction.combine);
    let cost_along = |own: &Loop, reduced: bool, axes: &mut Axes| {
        let bound = nest.body.bound_along(own.counter);
        let access = |address: &Address| match address
            .offset
            .stride_along(own.counter)
            .map(|stride| stride.as_const())
        {
            None => IRREGULAR_ACCESS,
            _ if bound.iter().any(|&symbol| address.offset.mentions(symbol)) => GATHERED_ACCESS,
            Some(Some(0 | 1)) => 0,
            Some(_) => STRIDED_ACCESS,
        };
        let load = |address: &Address| match access(address) {
            STRIDED_ACCESS if transposing_loop(nest, address, tensors, axes).is_some() => TRANSPOSED_LOAD,
            STRIDED_ACCESS => {
                match address.offset.stride_along(own.counter).and_then(|stride| stride.as_const()) {
                    Some(stride) if stride.abs() <= Nest::SHORT_STRIDE => 2 * stride.abs(),
                    _ => STRIDED_ACCESS,
                }
            }
            other => other,
        };
        let store = |address: &Address| match address.offset.stride_along(own.counter) {
            Some(stride) if axes.hint(&stride).abs() >= WIDE_STRIDE => 2 * STRIDED_ACCESS,
            _ => access(address),
        };
        let combining = match scan {
            // Along the scan, each step also moves and blends its operands.
            Some(combine) if reduced => {
                (cost::of_combine(combine) + 2 * accumulators) * if combine.is_exact() { 4 } else { lanes }
            }
            Some(combine) => cost::of_combine(combine),
            None => 0,
        };
        let for_vector = arithmetic
            + combining
            + nest.body.stores().map(store).chain(nest.body.loads().map(load)).sum::<i64>();
        // A guard keeps code that was made for a short axis from being used for a long one.
        let is_long = axes.is_guardable(&own.extent)
            && own.extent.as_const().is_none()
            && !axes.guards.less(&own.extent, lanes);
        let extent = axes.hint(&own.extent).max(if is_long { lanes * lanes } else { 1 });
        let vectors = (extent + lanes - 1) / lanes;
        (vectors as f64 * for_vector as f64
            + if reduced && !is_ordered { (accumulators * ACROSS_LANES) as f64 } else { 0.0 })
            / extent as f64
    };
    let candidates = nest.kept.iter().map(|own| (own, false)).chain(
        nest.reduced
            .iter()
            .filter(|_| !is_ordered || scan.is_some() && nest.reduced.len() == 1)
            .map(|own| (own, true)),
    );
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

/// Where the rows that are stored have only a few elements, vectorises across them, and runs the elements of a
/// row side by side. They are then stored together, as whole vectors.
fn jam_short_rows(nest: &mut Nest, axes: &Axes) -> bool {
    let [.., across, along] = &nest.kept[..] else { return false };
    let Some(length @ ..=Nest::SHORT_STRIDE) = along.extent.as_const() else { return false };
    let is_dense = |to: &Address| {
        [(along, 1), (across, length)]
            .iter()
            .all(|(own, stride)| to.offset.stride_along(own.counter) == Some((*stride).into()))
    };
    let is_short = nest.kind == NestKind::Free
        && nest.body.reductions().next().is_none()
        && axes.hint(&across.extent) >= axes.target.lanes
        && cost::of_body(&nest.body) * length <= MAX_JAMMED_COST
        && nest
            .body
            .stores()
            .all(|to| is_dense(to) && nest.body.loads().all(|from| from.buffer != to.buffer));
    if is_short {
        nest.vector = Some(across.counter);
        nest.jams.push(Jam { counter: along.counter, copies: length as usize });
        let last = nest.kept.len() - 1;
        nest.kept.swap(last - 1, last);
    }
    is_short
}

/// The loop along which the address is contiguous, if that is long enough to load blocks, and their width.
fn transposing_loop(nest: &Nest, address: &Address, tensors: &Tensors, axes: &Axes) -> Option<(usize, i64)> {
    let width = (Jam::BLOCK_ROW / tensors[address.buffer].dtype.bytes()) as i64;
    let is_row = |own: &Loop| {
        address.offset.stride_along(own.counter) == Some(Size::ONE) && axes.hint(&own.extent) >= width
    };
    let is_simple =
        nest.kind == NestKind::Free && nest.reduced.is_empty() && nest.body.bound_symbols().next().is_none();
    nest.kept.iter().position(is_row).filter(|_| is_simple).map(|position| (position, width))
}

/// Runs several iterations of the loop along which strided loads are contiguous side by side, so that those
/// loads become blocks.
fn jam_transposition(nest: &mut Nest, tensors: &Tensors, axes: &Axes) {
    let Some(vector) = nest.vector else { return };
    let strided = nest.body.loads().filter(|from| {
        !matches!(from.offset.stride_along(vector).map(|stride| stride.as_const()), None | Some(Some(0 | 1)))
    });
    let Some((position, width)) = strided
        .filter_map(|from| transposing_loop(nest, from, tensors, axes))
        .max_by_key(|&(_, width)| width)
    else {
        return;
    };
    let own = nest.kept.remove(position);
    // A plain copy takes whole cache lines at once, since the rows may all compete for one set of the cache.
    let extent = axes.hint(&own.extent);
    let blocks = [4, 2]
        .into_iter()
        .find(|blocks| nest.body.exprs.len() <= 3 && extent % (blocks * width) == 0)
        .unwrap_or(1);
    nest.jams.push(Jam { counter: own.counter, copies: (blocks * width) as usize });
    nest.kept.insert(nest.kept.len() - 1, own);
}

/// Cuts a long float sum into blocks, since the error of a running total grows with its length.
pub(crate) fn block_sums(nest: &mut Nest, axes: &mut Axes) {
    let has_sum = nest.body.reductions().any(|reduction| matches!(reduction.combine, Combine::FloatSum));
    // A large body takes fewer vectors at a time, so that each lane gets more of the terms.
    let is_large = cost::of_body(&nest.body) >= LARGE_BODY || nest.body.reductions().count() > 2;
    let Some(inner) = nest.reduced.last_mut().filter(|_| has_sum) else { return };
    let block = if nest.vector == Some(inner.counter) {
        VECTOR_SUM_BLOCK / if is_large { 4 } else { 1 }
    } else {
        SERIAL_SUM_BLOCK
    };
    if let Some(blocks) = strip_mine(inner, block, &mut [&mut nest.body], axes) {
        nest.reduced.insert(nest.reduced.len() - 1, blocks);
    }
}

/// Shortens the loop to at most `block` iterations, unless it is that short, and gives the loop over the blocks.
pub(crate) fn strip_mine(
    inner: &mut Loop,
    block: i64,
    bodies: &mut [&mut Body<Address>],
    axes: &mut Axes,
) -> Option<Loop> {
    let longest = axes.upper_bound(&inner.extent);
    if longest.as_const().is_some_and(|extent| extent <= block) {
        return None;
    }
    let blocks =
        Loop { counter: axes.add_opaque(longest.ceil_div(block), 0), extent: inner.extent.ceil_div(block) };
    let start = Size::from(blocks.counter) * block;
    for body in bodies {
        **body = body.substitute(|counter| (counter == inner.counter).then(|| &start + counter));
    }
    let is_even = inner.extent.modulo(block) == Size::ZERO;
    inner.extent = if is_even { block.into() } else { (&inner.extent - start).minimum(block) };
    Some(blocks)
}
