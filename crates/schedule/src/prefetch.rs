//! Keeps memory busy while a kernel makes its other passes over a tile.
//!
//! The hardware prefetches only while a stream is being walked. Without help, a norm or a softmax would take
//! the time of its memory traffic plus that of its arithmetic, rather than the greater of the two.

use primfuse_ir::{Size, Symbol};

use crate::axes::Axes;
use crate::body::BodyBuilder;
use crate::stage::Tensors;
use crate::{Address, Expr, Loop, Nest, NestKind, Place, cost};

/// A smaller tensor stays in the caches.
const FAR_BYTES: i64 = 8 << 20;
const ROWS_AHEAD: i64 = 12;

/// `start` is the symbol that grows by `step` from one tile to the next.
pub(crate) fn add_prefetches(nests: &mut [Nest], start: Symbol, step: &Size, tensors: &Tensors) {
    // The rows that a tile brings in from memory, each with the first nest that touches it.
    let mut streams: Vec<(usize, Address)> = Vec::new();
    for (position, nest) in nests.iter().enumerate() {
        for address in nest.body.accesses() {
            let is_stream = tensors[address.buffer].place != Place::Scratch
                && !nest.body.bound_symbols().any(|symbol| address.offset.mentions(symbol))
                && nest.vector.and_then(|vector| address.offset.stride_along(vector)) == Some(Size::ONE)
                && address
                    .offset
                    .stride_along(start)
                    .is_some_and(|stride| !matches!(stride.as_const(), Some(0 | 1)));
            if is_stream && streams.iter().all(|(_, known)| known.buffer != address.buffer) {
                streams.push((position, address.clone()));
            }
        }
    }
    let loops = |nest: &Nest| -> Vec<Loop> { nest.loops().cloned().collect() };
    for (first_use, address) in &streams {
        let from = loops(&nests[*first_use]);
        let can_host = |&host: &usize| {
            streams.iter().all(|(busy, _)| *busy != host)
                && nests[host].kind == NestKind::Free
                && nests[host].reuse_key.is_none()
                && loops(&nests[host]).iter().map(|own| &own.extent).eq(from.iter().map(|own| &own.extent))
        };
        let Some(host) =
            (0..nests.len()).filter(can_host).max_by_key(|&host| cost::of_body(&nests[host].body))
        else {
            continue;
        };
        let to = loops(&nests[host]);
        let offset =
            address.offset.substitute(&|symbol| match from.iter().position(|own| own.counter == symbol) {
                Some(position) => Some(to[position].counter.into()),
                None => (symbol == start && host > *first_use).then(|| step + start),
            });
        nests[host].body.exprs.push(Expr::Prefetch(Address { buffer: address.buffer, offset }));
    }
}

/// Asks for the rows that a nest is about to gather from a large tensor, which the hardware cannot foresee.
pub(crate) fn prefetch_gathered_rows(nest: &mut Nest, tensors: &Tensors, axes: &mut Axes) {
    let Some(vector) = nest.vector.filter(|_| nest.jams.is_empty()) else { return };
    let by_lane = nest.body.bound_along(vector);
    let mut bound = nest.body.bound_symbols().filter(|symbol| !by_lane.contains(symbol));
    let Some(row) = bound.next().filter(|_| by_lane.is_empty()) else { return };
    let others: Vec<Symbol> = bound.collect();
    let is_far_row = |from: &&Address| {
        let tensor = &tensors[from.buffer];
        from.offset.mentions(row)
            && !others.iter().any(|&other| from.offset.mentions(other))
            && from.offset.stride_along(vector) == Some(Size::ONE)
            && tensor.elements(axes) * tensor.dtype.bytes() as i64 > FAR_BYTES
    };
    let rows: Vec<Address> = nest.body.loads().filter(is_far_row).cloned().collect();
    // The loop just around the vector loop, and the rows that one step of the latter takes.
    let (around, within) = match nest.kind {
        NestKind::Ordered if nest.body.reductions().next().is_none() => (&nest.reduced[..], &[][..]),
        _ => (&nest.kept[..nest.kept.len().saturating_sub(1)], &nest.reduced[..]),
    };
    let Some(own) = around.last().filter(|own| nest.body.bound_along(own.counter).contains(&row)) else {
        return;
    };
    let Some(index) = nest.body.binding(row).filter(|_| !rows.is_empty()) else { return };
    let distance =
        (ROWS_AHEAD / within.iter().map(|own| axes.hint(&own.extent)).product::<i64>().max(1)).max(1);
    let (later, later_row) = (
        (Size::from(own.counter) + distance).minimum(&own.extent - 1),
        axes.add_opaque(axes.extent(row).clone(), 0),
    );
    let ahead = |symbol| match symbol {
        _ if symbol == own.counter => Some(later.clone()),
        _ => (symbol == row).then(|| later_row.into()),
    };
    let mut builder = BodyBuilder::default();
    builder.append(std::mem::take(&mut nest.body));
    let index = builder.append(index.substitute(ahead)).expect("an index");
    builder.push(Expr::Bind(later_row, index));
    for Address { buffer, offset } in rows {
        builder.push(Expr::Prefetch(Address { buffer, offset: offset.substitute(&ahead) }));
    }
    nest.body = builder.body;
}
