//! Chooses the axis to vectorise and the factors to pack, by estimating the cycles of each choice.

use primfuse_ir::Size;

use super::{Contraction, is_contiguous, registers, stride, volume};
use crate::axes::{Axes, Axis};
use crate::stage::Tensors;
use crate::{Expr, Loop, Nest, Place, Target};

/// Cycles for each element that is copied straight, through a transposition in registers, and lane by lane.
const COPY: f64 = 0.2;
const TRANSPOSE: f64 = 0.35;
const GATHER: f64 = 1.0;
/// Elements this far apart share too few sets of the cache to be read many times where they lie.
pub(super) const FAR: i64 = 128;
/// Elements this far apart lie in different lines of the cache.
const LINE: i64 = 16;
/// With no more rows than this, a copy would cost more than it saves.
pub(super) const FEW_ROWS: i64 = 12;
/// A factor with fewer elements stays in a near cache however they lie.
const CLOSE_ELEMENTS: i64 = 32 * 1024;
const WHOLE_ROWS: i64 = 256;
/// How many elements along the vector axis one copy of the broadcast factor serves.
const SERVED: i64 = 96;
/// With a side of fewer vectors' worth, the vectors may run along the sum.
const THIN: i64 = 3;
/// They then hide less of the time that loads take than an estimate from the arithmetic says.
const ALONG_TERMS: f64 = 1.25;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Strategy {
    pub(super) vector: Option<Axis>,
    /// The factor whose side gives the rows of the register tile. The other is shared by those rows.
    pub(super) rows: usize,
    pub(super) packs: [bool; 2],
    /// Whether the shared factor is packed for so few rows that one tile takes them all.
    pub(super) packs_each_tile: bool,
}

impl Strategy {
    /// The nest has the stage's whole extents.
    pub fn choose(nest: Nest, tensors: &Tensors, axes: &mut Axes) -> Strategy {
        let (mut whole, target) = (Contraction::new(nest), axes.target);
        whole.order_sum(0, axes);
        let sides = [0, 1].map(|factor| whole.side(factor));
        for (side, other) in sides.iter().zip(sides.iter().rev()) {
            let length: Size = side.iter().map(|own| &own.extent).product();
            let classes = side_classes(target);
            let classes = if other.is_empty() { &classes[..1] } else { &classes };
            // Only the guard matters.
            _ = classes.iter().find(|&&class| axes.guards.less(&length, class));
        }
        let larger = usize::from(volume(&sides[1], axes) > volume(&sides[0], axes));
        let along_terms = whole
            .reduced
            .last()
            .filter(|own| whole.factors.iter().all(|factor| is_contiguous(factor, own.counter)));
        let shorter = &sides[1 - larger];
        let is_thin = volume(shorter, axes) < target.lanes * if is_fixed(shorter) { THIN } else { 1 };
        let along_terms = along_terms.filter(|_| is_thin).map(|own| {
            let [rows, columns] = [larger, 1 - larger].map(|factor| volume(&sides[factor], axes));
            let terms = axes.hint(&own.extent);
            let repeats = volume(&whole.kept, axes) / (rows * columns) * volume(&whole.reduced, axes) / terms;
            let cycles =
                registers::along_terms(target, rows, columns, terms, whole.parts()).cycles * repeats as f64;
            (
                cycles * ALONG_TERMS,
                Strategy {
                    vector: Some(own.counter),
                    rows: larger,
                    packs: [false; 2],
                    packs_each_tile: false,
                },
            )
        });
        let across = whole.kept.iter().rev().map(|own| whole.across(own, larger, tensors, axes));
        let best = across.chain(along_terms).min_by(|a, b| a.0.total_cmp(&b.0));
        best.map_or(
            Strategy { vector: None, rows: 0, packs: [false; 2], packs_each_tile: false },
            |(_, strategy)| strategy,
        )
    }
}

/// The best choice changes at about these lengths of a side, so each is guarded.
fn side_classes(Target { lanes, .. }: Target) -> [i64; 5] {
    [lanes, 2 * lanes + 1, 3 * lanes + 1, 6 * lanes + 1, 256]
}

fn is_fixed(loops: &[Loop]) -> bool {
    loops.iter().all(|own| own.extent.as_const().is_some())
}

/// A plan for a few vectors' worth is made for the longest side that it serves, where a poor choice costs most.
pub(super) fn planned_length(loops: &[Loop], axes: &Axes) -> i64 {
    let (length, classes, pair) = (volume(loops, axes), side_classes(axes.target), 2 * axes.target.lanes);
    match classes.iter().position(|&class| length < class).filter(|_| !is_fixed(loops)) {
        Some(class @ 1..=3) => classes[class] - 1,
        // Most lengths leave a ragged end, whatever this one does.
        Some(4) => length / pair * pair + 1,
        _ => length,
    }
}

impl Contraction {
    /// The cycles and the strategy for vectors along a kept loop.
    fn across(&self, vector: &Loop, larger: usize, tensors: &Tensors, axes: &Axes) -> (f64, Strategy) {
        let varies = self.factors.each_ref().map(|factor| factor.mentions(vector.counter));
        let rows = if varies[0] == varies[1] { larger } else { usize::from(varies[0]) };
        let (height, width, terms) =
            (volume(&self.side(rows), axes), axes.hint(&vector.extent), volume(&self.reduced, axes));
        let outputs = volume(&self.kept, axes);
        let is_moved = self.output().offset.stride_along(vector.counter) != Some(Size::ONE);
        let is_padded = is_moved && !varies[rows] && !is_contiguous(&self.factors[1 - rows], vector.counter);
        let lanes = planned_length(std::slice::from_ref(vector), axes);
        let lanes = if is_padded { axes.target.padded(lanes) } else { lanes };
        let planned_rows = planned_length(&self.side(rows), axes);
        let tile =
            registers::across_outputs(axes.target, planned_rows, lanes, terms, self.parts(), varies[rows]);
        let mut cycles = tile.cycles * (outputs / (height * width)) as f64;
        let parts = self.parts() as f64;

        let mut packs = [false; 2];
        for (number, factor) in self.factors.iter().enumerate() {
            let loops = self.loops_of(number);
            let elements = volume(&loops, axes);
            let converts = factor.exprs.iter().any(|expr| matches!(expr, Expr::Apply(..)));
            let nearest = self.reduced.iter().map(|own| stride(factor, own.counter, axes)).min().unwrap_or(0);
            let is_far = nearest >= FAR;
            let (must, pays, copies) = if varies[number] {
                let is_large = terms * width * self.dtype().bytes() as i64 > axes.target.resident_bytes();
                let is_cached = factor.loads().all(|from| tensors[from.buffer].place == Place::Temporary)
                    && terms.max(height) <= FAR;
                let is_reused = number != rows
                    && height > if elements < CLOSE_ELEMENTS { 2 * FEW_ROWS } else { FEW_ROWS };
                (
                    !is_contiguous(factor, vector.counter),
                    is_reused && (converts || is_large || is_far && !is_cached),
                    1,
                )
            } else {
                (
                    false,
                    width >= SERVED / 2 && (converts || is_far && self.reduced.len() == 1),
                    (width + SERVED - 1) / SERVED,
                )
            };
            packs[number] = must || pays;
            let has_rows =
                loops.iter().any(|own| stride(factor, own.counter, axes) == 1 && axes.hint(&own.extent) >= 4);
            let for_element = match (must, has_rows) {
                (true, true) => TRANSPOSE,
                (true, false) => GATHER,
                _ if pays || is_far || !varies[number] && nearest >= LINE => COPY,
                _ => 0.0,
            };
            cycles += (elements * copies) as f64 * for_element * parts;
        }
        if is_moved {
            cycles += outputs as f64 * TRANSPOSE * parts;
        }
        let packs_each_tile = packs[1 - rows] && height <= width.min(WHOLE_ROWS);
        (cycles, Strategy { vector: Some(vector.counter), rows, packs, packs_each_tile })
    }
}
