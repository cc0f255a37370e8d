//! Tile sizes for a kernel whose time goes into a contraction.

use primfuse_ir::Size;

use super::Strategy;
use super::strategy::{FAR, FEW_ROWS};
use crate::axes::{Axes, Axis};
use crate::stage::{Stage, Tensors};
use crate::{Kernel, Target};

/// A longer sum is cut, as even one panel of a packed factor would leave the cache.
const LONGEST_SUM: i64 = 2048;
const LONGEST_WINDOW: i64 = 8192;
/// With more terms, a packed block of a row-major factor would take too little of each row.
const LONGEST_ROW_MAJOR_SUM: i64 = 1024;
/// The terms in each piece of a sum that is cut, and in each piece of one that streams its factor's rows.
const PIECE: i64 = 256;
const STREAMED_PIECE: i64 = 16;
/// A factor with fewer elements is not worth streaming.
const STREAMED_ELEMENTS: i64 = 128 * 1024;
/// Extents along vectors are a multiple of the target's panel, and numbers of rows a multiple of this, so that they
/// hold whole register tiles and whole blocks to transpose.
const ROW_GROUP: i64 = 4 * TILE_ROWS;
const TILE_ROWS: i64 = 6;
/// So many rows make up for packing a block of columns again.
const KEPT_ROWS: i64 = 24 * ROW_GROUP;
const WIDEST: i64 = 256;
/// With fewer terms the time goes into writing results, for which tiles have to be wider.
const SHORT_SUM: i64 = 64;
/// The results in a tile: few if an epilogue reads them, and more if each piece of a sum has to pack anew.
const RESULTS: i64 = 12 * 1024;
const SPLIT_RESULTS: i64 = 96 * 1024;
/// The elements that the stages around a contraction may hold in a tile.
const CHAINED_ELEMENTS: i64 = 32 * 1024;
/// Threads finish at about the same time with this many tiles.
const BALANCED: i64 = 16;
/// The fewest products that are worth a tile.
const LEAST_PRODUCTS: i64 = 64 * 1024;

/// For each side, whether it is long and its factor is a matrix whose rows run along it, one row for each term.
fn row_major_sides(stage: &Stage, sides: &[Vec<Axis>; 2], tensors: &Tensors, axes: &Axes) -> [bool; 2] {
    sides.each_ref().map(|side| {
        let Some(&innermost) =
            side.last().filter(|_| axes.hint(&axes.volume(side)) >= 4 * axes.target.panel())
        else {
            return false;
        };
        let is_row = |element| {
            let offset = axes.resolve(&tensors.address(element).offset);
            let follows = |&term: &Axis| offset.stride_along(term).as_ref() == Some(axes.extent(innermost));
            let is_in_panels = side.len() > 1 && stage.reduced.iter().any(follows);
            offset.stride_along(innermost) == Some(Size::ONE) && !is_in_panels
        };
        stage.body.loads().any(is_row)
    })
}

/// Whether such a factor is large and used only a few times. It is then read where it lies, a few long rows at
/// a time, as the hardware prefetches best.
fn is_streamed(stage: &Stage, sides: &[Vec<Axis>; 2], tensors: &Tensors, axes: &Axes) -> bool {
    let [terms, a, b] = [&stage.reduced, &sides[0], &sides[1]].map(|part| axes.hint(&axes.volume(part)));
    let mut choices = row_major_sides(stage, sides, tensors, axes).into_iter().zip([(a, b), (b, a)]);
    choices.any(|(is_row_major, (length, uses))| {
        is_row_major && length >= FAR && uses <= FEW_ROWS && terms * length >= STREAMED_ELEMENTS
    })
}

/// Whether the contraction is better off with its sum among the outer axes.
pub(crate) fn wants_split(stage: &Stage, sides: &[Vec<Axis>; 2], tensors: &Tensors, axes: &mut Axes) -> bool {
    let longest = match row_major_sides(stage, sides, tensors, axes) {
        [true, true] if sides.iter().any(|side| axes.hint(&axes.volume(side)) <= WIDEST) => 2 * PIECE,
        [true, true] => LONGEST_SUM,
        [false, false] if sides.iter().any(|side| axes.hint(&axes.volume(side)) <= WIDEST / 2) => {
            LONGEST_WINDOW
        }
        [false, false] if stage.reduced.len() > 2 => LONGEST_WINDOW,
        [false, false] => LONGEST_SUM,
        _ => LONGEST_ROW_MAJOR_SUM,
    };

    is_streamed(stage, sides, tensors, axes) || !axes.assume_at_most(&axes.volume(&stage.reduced), longest)
}

/// A multiple of `grain`, up to `limit`, that cuts the length into about equal pieces. If they are few, their
/// number is a power of two, which more numbers of threads divide.
fn even_piece(length: i64, limit: i64, grain: i64) -> i64 {
    let [length, limit, grain] = [length, limit, grain].map(|positive| positive.max(1) as u64);
    let pieces = length.div_ceil((limit / grain).max(1) * grain);
    let pieces = if pieces < BALANCED as u64 { pieces.next_power_of_two() } else { pieces };
    length.div_ceil(pieces).next_multiple_of(grain) as i64
}

/// Each outer axis with the extent of its tiles, in the order in which tasks count through them: the shared
/// factor changes least often, so that a thread can keep its packed copy.
pub(crate) fn tile_sizes(
    stage: &Stage,
    strategy: Strategy,
    group: &[Stage],
    outer: &[Axis],
    tensors: &Tensors,
    axes: &mut Axes,
) -> Vec<(Axis, Size)> {
    let sides = stage.sides(axes).expect("a contraction");
    let roles = roles(stage, strategy, &sides, outer);
    let [batches, columns, rows, split_terms] = roles.each_ref().map(|role| axes.hint(&axes.volume(role)));
    let inner = |stage: &Stage, counts_sum: bool| {
        let is_inner = |axis: &&Axis| !outer.contains(axis) && (counts_sum || !stage.reduced.contains(axis));
        axes.hint(&axes.volume(stage.axes.iter().filter(is_inner)))
    };
    let streams = split_terms > 1 && is_streamed(stage, &sides, tensors, axes);
    let longest = match strategy.vector {
        Some(vector) if stage.reduced.contains(&vector) => LONGEST_SUM,
        _ if streams => STREAMED_PIECE,
        _ if stage.reduced.len() == 1 && !strategy.packs[strategy.rows] && rows.min(columns) >= WIDEST => {
            LONGEST_ROW_MAJOR_SUM
        }
        _ => PIECE,
    };
    let piece = even_piece(split_terms, longest, if split_terms > 1 { axes.target.lanes } else { 1 });
    let product = Product {
        target: axes.target,
        strategy,
        batches,
        columns,
        rows,
        terms: piece * inner(stage, true) / inner(stage, false),
        is_split: split_terms > 1,
        streams,
        chained: group.iter().map(|own| inner(own, own.body.factors().is_none())).max().unwrap_or(1),
        bytes: stage.body.stores().map(|element| tensors[element.buffer].dtype.bytes() as i64).sum(),
    };
    let work: Size = group.iter().map(|own| own.work(axes)).sum();
    let [width, height] = product.balanced(product.cached_tile(), &work);
    let products = width * height * piece * inner(stage, true);
    let limits = [
        ((LEAST_PRODUCTS / products).min(product.results() / (width * height)).max(1), 1),
        (width, axes.target.panel()),
        (height, if height % ROW_GROUP == 0 { ROW_GROUP } else { TILE_ROWS }),
        (piece, if split_terms > 1 { axes.target.lanes } else { 1 }),
    ];
    let order = if product.keeps_packed_rows() { [0, 2, 1, 3] } else { [0, 1, 2, 3] };
    order.into_iter().flat_map(|role| fill(&roles[role], limits[role].0, limits[role].1, axes)).collect()
}

/// The outer axes that are batches, columns, rows and terms. The vector axis is the last column.
fn roles(stage: &Stage, strategy: Strategy, sides: &[Vec<Axis>; 2], outer: &[Axis]) -> [Vec<Axis>; 4] {
    let mut roles: [Vec<Axis>; 4] = Default::default();
    for &axis in stage.axes.iter().filter(|axis| outer.contains(axis)) {
        roles[match () {
            _ if stage.reduced.contains(&axis) => 3,
            _ if sides[strategy.rows].contains(&axis) => 2,
            _ if sides[1 - strategy.rows].contains(&axis) || strategy.vector == Some(axis) => 1,
            _ => 0,
        }]
        .push(axis);
    }
    if let Some(position) = roles[1].iter().position(|&axis| strategy.vector == Some(axis)) {
        roles[1].rotate_left(position + 1);
    }
    roles
}

/// A contraction as a batch of matrix products, going by the hints.
#[derive(Clone, Copy)]
struct Product {
    target: Target,
    strategy: Strategy,
    batches: i64,
    columns: i64,
    rows: i64,
    /// In one tile.
    terms: i64,
    is_split: bool,
    /// See [`is_streamed`].
    streams: bool,
    /// The most elements that a stage of the group holds for each point of the outer axes.
    chained: i64,
    /// Of one result.
    bytes: i64,
}

impl Product {
    /// How many a tile may hold.
    fn results(&self) -> i64 {
        match () {
            _ if self.chained > 1 => CHAINED_ELEMENTS / self.chained,
            _ if self.is_split && !self.streams => SPLIT_RESULTS,
            _ => RESULTS,
        }
    }

    /// Threads that divide the rows keep reading what they wrote themselves, from one layer to the next.
    fn takes_all_columns(&self) -> bool {
        self.rows >= 4 * ROW_GROUP
            && !self.is_split
            && self.chained == 1
            && self.columns * self.terms * self.bytes <= self.target.resident_bytes()
    }

    fn takes_all_rows(&self) -> bool {
        self.strategy.packs_each_tile && self.chained == 1 && !self.takes_all_columns()
    }

    /// Whether a thread keeps its copy of some rows while it goes through the columns, and packs those anew.
    fn keeps_packed_rows(&self) -> bool {
        self.strategy.packs[self.strategy.rows]
            && self.rows >= 4 * ROW_GROUP
            && !self.is_split
            && self.chained == 1
            && !self.takes_all_columns()
            && !self.takes_all_rows()
    }

    /// The width and height that suit the caches.
    fn cached_tile(&self) -> [i64; 2] {
        let (Product { strategy, columns, rows, terms, bytes, .. }, results) = (*self, self.results());
        let panel = self.target.panel();
        let preferred = if self.streams { RESULTS / rows } else { WIDEST * (SHORT_SUM / terms).max(1) };
        let mut widest = (self.target.resident_bytes() / (terms * bytes)).min(preferred);
        if rows == 1 && self.chained > 1 {
            widest = widest.min(results.max(3 * panel));
        } else if columns >= rows && strategy.packs[1 - strategy.rows] {
            // Threads that shared a block of the larger factor would each pack it.
            widest = widest.min(columns / 4);
        }
        if self.takes_all_columns() {
            widest = columns + panel;
        } else if self.takes_all_rows() {
            // The next block is fetched into the cache beside this one.
            widest = widest.min(self.target.resident_bytes() / (2 * terms * bytes)).min(2 * results / rows);
        }
        let width = even_piece(columns, widest, panel).min(columns);
        let least = if self.keeps_packed_rows() {
            KEPT_ROWS
        } else if width > WIDEST && terms < SHORT_SUM {
            ROW_GROUP
        } else {
            2 * ROW_GROUP
        };
        let height = even_piece(rows, (results / width).max(least), ROW_GROUP).min(rows);
        [width, if self.takes_all_rows() { rows } else { height }]
    }

    /// Shrinks the tile until threads have enough of them to share.
    fn balanced(&self, [mut width, mut height]: [i64; 2], work: &Size) -> [i64; 2] {
        let Product { batches, columns, rows, is_split, .. } = *self;
        let panel = self.target.panel();
        let count = |width: i64, height: i64| {
            batches * ((columns + width - 1) / width) * ((rows + height - 1) / height)
        };
        let most = if is_split { BALANCED / 4 } else { BALANCED };
        let wanted = work.as_const().map_or(most, |work| (4 * (work / Kernel::PARALLEL_WORK)).clamp(1, most));
        while count(width, height) < wanted && !self.streams {
            // Cutting the rows costs nothing while the packed columns are kept, and much once each piece packs anew.
            let keeps_rows = (is_split || self.keeps_packed_rows()) && width > 4 * panel
                || self.takes_all_rows() && (width > panel || count(width, height) >= BALANCED / 2);
            if height > ROW_GROUP && !keeps_rows && (!is_split || height > 4 * ROW_GROUP) {
                height = even_piece(rows, height - 1, ROW_GROUP);
            } else if width > panel && !self.takes_all_columns() && (!is_split || keeps_rows) {
                width = even_piece(columns, width - 1, panel);
            } else {
                break;
            }
        }
        [width, height]
    }
}

/// Gives the axes extents whose product is about `limit`, taking whole axes from the innermost on.
fn fill(role: &[Axis], limit: i64, grain: i64, axes: &mut Axes) -> Vec<(Axis, Size)> {
    let mut sizes = vec![Size::ONE; role.len()];
    let mut taken = Size::ONE;
    for (position, &axis) in role.iter().enumerate().rev() {
        let (extent, room) = (axes.extent(axis).clone(), (limit / axes.hint(&taken)).max(1));
        let (volume, is_fixed) = (&taken * &extent, extent.as_const().is_some());
        if (is_fixed || position > 0) && axes.assume_at_most(&volume, limit + limit / 2) {
            (sizes[position], taken) = (extent, volume);
            continue;
        }
        let grain = if taken == Size::ONE {
            grain
        } else if room > TILE_ROWS / 2 {
            grain.min(TILE_ROWS)
        } else {
            1
        };
        let size = match extent.as_const() {
            _ if taken.as_const().is_none() => Size::from(limit).floor_div(&taken).maximum(1),
            Some(length) => even_piece(length, room, grain).into(),
            // The limit may have been cut down to this call's extent, and the next may be longer.
            None => (room.max(4 * grain) + grain - 1).div_euclid(grain).saturating_mul(grain).into(),
        };
        sizes[position] = axes.define(extent.minimum(size));
        break;
    }
    role.iter().copied().zip(sizes).collect()
}
