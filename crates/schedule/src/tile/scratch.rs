//! Keeps what never leaves a kernel in per-thread memory the size of one tile.

use primfuse_ir::Size;
use rustc_hash::FxHashMap;

use super::{Cut, Tiler};
use crate::axes::Axes;
use crate::stage::Element;
use crate::{BufferId, Place};

impl Tiler<'_> {
    /// Shrinks each private temporary to one tile. Gives the dims of those that tile-local axes now index.
    pub(super) fn move_to_scratch(
        &mut self,
        is_private: &dyn Fn(BufferId) -> bool,
    ) -> FxHashMap<Element, LocalIndex> {
        let mut accesses: Vec<&Element> =
            self.stages.iter().flat_map(|stage| stage.body.accesses()).collect();
        accesses.retain(|element| {
            self.tensors[element.buffer].place == Place::Temporary && is_private(element.buffer)
        });
        accesses.sort_by_key(|element| element.buffer);
        let mut local = FxHashMap::default();
        for accesses in accesses.chunk_by(|a, b| a.buffer == b.buffer) {
            let tensor = &mut self.tensors[accesses[0].buffer];
            let Some((shape, indices)) = tile_local(self.axes, &self.cuts, &tensor.shape, accesses) else {
                continue;
            };
            let mut order: Vec<usize> = (0..shape.len()).collect();
            order.sort_by_key(|&dim| -self.axes.hint(&tensor.strides[dim]));
            (tensor.shape, tensor.place) = (shape, Place::Scratch);
            tensor.pack(&order);
            local.extend(accesses.iter().map(|&element| element.clone()).zip(indices));
        }
        local
    }
}

/// For each dim, the index within the tile, or `None` if the tile holds the whole dim.
pub(super) type LocalIndex = Vec<Option<Size>>;

/// The shape of one tile of a buffer, and where in it each access goes. The first access is a store.
fn tile_local(
    axes: &mut Axes,
    cuts: &[Cut],
    shape: &[Size],
    accesses: &[&Element],
) -> Option<(Vec<Size>, Vec<LocalIndex>)> {
    let mut local_shape = shape.to_vec();
    let mut indices = vec![vec![None; shape.len()]; accesses.len()];
    for dim in
        (0..shape.len()).filter(|&dim| cuts.iter().any(|cut| accesses[0].index[dim].mentions(cut.axis)))
    {
        let mut agreed = None;
        for (element, local) in accesses.iter().zip(&mut indices) {
            let (mut index, mut extent, mut outer_part) = (Size::ZERO, Size::ONE, Vec::new());
            for digit in axes.digits(&element.index[dim], &shape[dim])? {
                let cut = cuts.iter().find(|cut| cut.axis == digit);
                // Fusion has guarded that matching axes lie alike, so the hints settle it.
                outer_part.extend(cut.map(|cut| (cut.axis, axes.hint(&extent))));
                index = index + cut.map_or(digit.into(), Cut::counter) * &extent;
                extent = extent * cut.map_or(axes.extent(digit), |cut| &cut.size);
            }
            if *agreed.get_or_insert_with(|| outer_part.clone()) != outer_part {
                return None;
            }
            (local[dim], local_shape[dim]) = (Some(index), extent);
        }
    }
    Some((local_shape, indices))
}
