//! Chooses the extents of tiles.

use primfuse_ir::Size;

use super::Tiler;
use crate::axes::Axis;
use crate::stage::Stage;

/// Elements in a tile of a kernel that passes over them more than once, so that they stay in the first cache.
const CACHED_TILE: i64 = 4096;
/// Elements in a tile that is passed over once.
const STREAMED_TILE: i64 = 16384;
/// Tiles of at least this extent are a multiple of it, so that they hold whole vectors and cache lines.
const GRAIN: i64 = 32;
/// The least extent along columns, when a tile holds all their rows.
const COLUMN_RUN: i64 = 256;
/// The fewest rows that are folded in registers before a partial result is updated.
const FOLDED_ROWS: i64 = 8;
/// A stage has no say in the tile if another has this many times its points.
const MINOR_STAGE: i64 = 64;
impl Tiler<'_> {
    /// Starts from the least extents that keep accesses contiguous, and grows from the innermost axis outward.
    pub(super) fn tile_sizes(&mut self, outer: &[Axis]) -> Vec<Size> {
        let mut row = Size::ONE;
        let mut least = vec![1; outer.len()];
        let mut require = |axis: Option<&Axis>, extent: i64| {
            if let Some(position) = outer.iter().position(|own| Some(own) == axis) {
                least[position] = extent.max(least[position]);
            }
        };

        let points = |stage: &Stage| self.axes.hint(&self.axes.volume(&stage.axes));
        let most_points = self.stages.iter().map(points).max().unwrap_or(0);
        for stage in self.stages.iter().filter(|stage| points(stage) >= most_points / MINOR_STAGE) {
            let own_row = self.axes.volume(stage.axes.iter().filter(|axis| !outer.contains(axis)));
            // Short runs that lie between the parts of a row are taken several at a time.
            let inner = stage.axes.iter().rev().take_while(|axis| !outer.contains(axis));
            let run = self.axes.volume(inner.clone());
            if run != own_row && self.axes.hint(&run) < 2 * GRAIN {
                require(stage.axes.iter().nth_back(inner.count()), 2 * GRAIN / self.axes.hint(&run));
            }
            if own_row != Size::ONE {
                // Only its other axes can spread an ordered stage over threads.
                require(stage.axes.last(), if stage.ordered { 2 * GRAIN } else { COLUMN_RUN });
            }
            if stage.axes.last().is_some_and(|innermost| !stage.reduced.contains(innermost)) {
                require(self.split.last().filter(|axis| stage.reduced.contains(axis)), FOLDED_ROWS);
            }
            if self.axes.hint(&own_row) > self.axes.hint(&row) {
                row = own_row;
            }
            if stage.axes.len() == outer.len() && outer.len() > 1 {
                for element in stage.body.accesses() {
                    let offset = self.tensors.address(element).offset;
                    if outer.iter().filter(|&&axis| offset.mentions(axis)).count() > 1 && row == Size::ONE {
                        require(
                            outer.iter().find(|&&axis| offset.stride_along(axis) == Some(Size::ONE)),
                            GRAIN,
                        );
                    }
                }
            }
        }
        let budget = Size::from(if self.stages.len() > 1 { CACHED_TILE } else { STREAMED_TILE });
        let mut sizes: Vec<Size> =
            outer.iter().zip(&least).map(|(&axis, &least)| self.axes.extent(axis).minimum(least)).collect();
        let mut uncut = (row == Size::ONE).then_some(Size::ONE);
        for position in (0..outer.len()).rev() {
            // Short axes are known to be whole, even when symbolic, so that they can coalesce with the next.
            let extent = self.axes.extent(outer[position]).clone();
            uncut = uncut
                .map(|run| run * &extent)
                .filter(|run| position > 0 && self.axes.guards.less(run, COLUMN_RUN));
            if uncut.is_some() {
                sizes[position] = extent;
                continue;
            }
            let others: Size = sizes
                .iter()
                .enumerate()
                .filter(|&(other, _)| other != position)
                .map(|(_, size)| size)
                .product();
            let room = self.axes.define(budget.floor_div(others * &row).maximum(least[position]));
            sizes[position] = self.axes.define(tile_extent(&extent, &room));
        }
        sizes
    }
}

/// The extent of a tile that has room for so many of an axis's values.
fn tile_extent(whole: &Size, room: &Size) -> Size {
    if let (Some(whole), Some(room)) = (whole.as_const(), room.as_const()) {
        // Equal tiles need no code for a remainder.
        let is_even = |size: &i64| whole % size == 0 && (*size < GRAIN || size % GRAIN == 0);
        if let Some(size) = (room / 2 + 1..=room).rev().find(is_even).filter(|_| room < whole) {
            return size.into();
        }
    }
    whole.minimum(room.minimum(GRAIN).maximum(room.floor_div(GRAIN) * GRAIN))
}
