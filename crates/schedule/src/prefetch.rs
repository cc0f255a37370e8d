//! Keeps memory busy while a kernel makes its other passes over a tile.
//!
//! The hardware prefetches only while a stream is being walked. Without help, a norm or a softmax would take
//! the time of its memory traffic plus that of its arithmetic, rather than the greater of the two.

use primfuse_ir::{Size, Symbol};

use crate::stage::Tensors;
use crate::{Address, Expr, Loop, Nest, NestKind, Place, cost};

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
