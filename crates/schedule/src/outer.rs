//! Judges a choice of outer axes for a group of stages.
//!
//! Declining to fuse is always valid, so most limits become guards only when they are met.

use primfuse_ir::Size;

use crate::axes::{Axes, Axis};
use crate::stage::{Stage, Tensors};
use crate::{Kernel, contraction};

/// How many contiguous elements of one buffer a tile may hold, so that it stays in the second-level cache.
const LONGEST_ROW: i64 = 256 * 1024;
/// The same for elements that are strided, and so use only some sets of the cache.
const LARGEST_BLOCK: i64 = 32 * 1024;
/// How long a run of contiguous elements has to be for the hardware to stream it.
const STREAM: i64 = 1024;
/// Fewer independent tiles than this do not keep threads busy.
const FEWEST_TILES: i64 = 8;
/// Threads that took shorter pieces of each row would fetch each other's lines.
const SHORTEST_ROW: i64 = 256;
const ROOM_TO_GROW: i64 = 16;

/// A contraction needs about this much of each side in a tile to fill its registers.
const CONTRACTION_SIDE: i64 = 24;
/// A contraction gains from fusion when a sum or a side is this short, since its result or a factor then takes
/// more time to move than to compute. Without a batch, the factor that every tile has to read is larger.
const THIN_IN_BATCH: i64 = 256;
const THIN: i64 = 128;
/// The partial results of a contraction with fewer terms would cost more than threads save.
const SHORTEST_SPLIT_SUM: i64 = 512;
/// It also gains if the factor that every tile has to read has at most so many elements.
const SMALL_FACTOR: i64 = 64 * 1024;

/// As much of a stage as it takes to choose outer axes.
pub(crate) struct Outline {
    axes: Vec<Axis>,
    reduced: Vec<Axis>,
    pub work: Size,
    /// See [`Stage::sides`].
    sides: Option<[Vec<Axis>; 2]>,
    /// Whether it is a contraction that is better off summing piece by piece.
    wants_split: bool,
}

impl Outline {
    pub fn new(stage: &Stage, tensors: &Tensors, axes: &mut Axes) -> Outline {
        let sides = stage.sides(axes);
        let wants_split =
            sides.as_ref().is_some_and(|sides| contraction::wants_split(stage, sides, tensors, axes));
        Outline {
            axes: stage.axes.clone(),
            reduced: stage.reduced.clone(),
            work: stage.work(axes),
            sides,
            wants_split,
        }
    }

    /// The outline under other names for its axes.
    pub fn map(&self, rename: impl Fn(&[Axis]) -> Vec<Axis>) -> Outline {
        let sides = self.sides.as_ref().map(|sides| sides.each_ref().map(|side| rename(side)));
        Outline {
            axes: rename(&self.axes),
            reduced: rename(&self.reduced),
            work: self.work.clone(),
            sides,
            ..*self
        }
    }

    fn stays_in_cache(&self, axes: &mut Axes, outer: &[Axis]) -> bool {
        let row = axes.volume(self.axes.iter().filter(|axis| !outer.contains(axis)));
        match (self.axes.last(), &self.sides) {
            _ if row == Size::ONE => true,
            (_, Some(sides)) => self.contraction_fits(sides, axes, outer),
            (Some(&innermost), _) if outer.contains(&innermost) => {
                let block = row * axes.extent(innermost).minimum(STREAM);
                axes.assume_at_most(&block, LARGEST_BLOCK)
            }
            _ => axes.assume_at_most(&row, LONGEST_ROW),
        }
    }

    fn contraction_fits(&self, sides: &[Vec<Axis>; 2], axes: &mut Axes, outer: &[Axis]) -> bool {
        let kept: Vec<Axis> = self.axes.iter().copied().filter(|axis| !self.reduced.contains(axis)).collect();
        let row = axes.volume(kept.iter().filter(|axis| !outer.contains(axis)));
        if row == Size::ONE {
            return !self.wants_split || self.reduced.iter().any(|axis| outer.contains(axis));
        }

        let (terms, thin) = (axes.volume(&self.reduced), if self.has_batch() { THIN_IN_BATCH } else { THIN });
        let whole_sides = sides.iter().filter(|side| side.iter().any(|axis| !outer.contains(axis)));
        let whole_sides: Vec<Size> = whole_sides.map(|side| axes.volume(side)).collect();
        let any_thin = |axes: &mut Axes, mut lengths: Vec<Size>| {
            lengths.sort_by_key(|length| length.as_const().is_none());
            lengths.iter().any(|length| axes.assume_at_most(length, thin))
        };
        if self.reduced.iter().any(|axis| outer.contains(axis)) {
            // Each tile adds a few terms to a partial result, which is not in scratch and may be long.
            return any_thin(axes, whole_sides);
        }
        whole_sides.into_iter().all(|side| {
            any_thin(axes, vec![side.clone(), terms.clone()])
                || axes.assume_at_most(&(side * &terms), SMALL_FACTOR)
        }) && axes.assume_at_most(&row, LONGEST_ROW)
    }

    pub fn is_contraction(&self) -> bool {
        self.sides.is_some()
    }

    fn is_too_short_to_split(&self, axes: &Axes) -> bool {
        let is_short = axes.volume(&self.reduced).as_const().is_some_and(|terms| terms < SHORTEST_SPLIT_SUM);
        self.is_contraction() && is_short && !self.wants_split
    }

    fn has_batch(&self) -> bool {
        self.sides.as_ref().is_some_and(|[a, b]| self.axes.len() > a.len() + b.len() + self.reduced.len())
    }

    /// Into how many tiles it can be cut without losing speed.
    fn tiles(&self, axes: &Axes, outer: &[Axis]) -> Size {
        let Some(sides) = &self.sides else {
            let cuts_rows =
                self.reduced.is_empty() && self.axes.len() > 1 && *outer == self.axes[self.axes.len() - 1..];
            return axes.volume(outer).ceil_div(if cuts_rows { SHORTEST_ROW } else { 1 });
        };
        let parts = [&sides[0], &sides[1], &self.reduced];
        let others = axes.volume(outer.iter().filter(|axis| !parts.iter().any(|part| part.contains(axis))));
        let pieces = |part: &&Vec<Axis>| {
            axes.volume(part.iter().filter(|axis| outer.contains(axis))).ceil_div(CONTRACTION_SIDE)
        };
        others * parts.iter().map(pieces).product::<Size>()
    }
}

/// Whether these contractions belong in one kernel, given the elements that link them. Joining on a lesser link
/// would shut out the greater: a projection would take the place of the softmax that follows attention's scores.
pub(crate) fn should_chain(axes: &mut Axes, stages: &[Outline], link: &Size) -> bool {
    let contractions = || stages.iter().filter_map(|stage| Some((stage, stage.sides.as_ref()?)));
    contractions().all(|(stage, _)| stage.has_batch())
        || contractions().all(|(stage, [a, b])| {
            [a, b, &stage.reduced].iter().all(|absent| {
                let elements = axes.volume(stage.axes.iter().filter(|axis| !absent.contains(axis)));
                !axes.guards.less(link, elements)
            })
        })
}

/// Whether tiles over `outer` stay in the cache, and are many enough for threads.
pub(crate) fn fits(axes: &mut Axes, stages: &[Outline], outer: &[Axis]) -> bool {
    let work: Size = stages.iter().map(|stage| &stage.work).sum();
    let heaviest =
        stages.iter().max_by_key(|stage| (stage.sides.is_some(), axes.hint(&stage.work))).expect("a stage");
    let tiles = heaviest.tiles(axes, outer);
    // Symbolic work has to have room to grow, or a growing shape would break one such guard after another.
    let has_room = work.as_const().is_some() || axes.hint(&work) <= Kernel::PARALLEL_WORK / ROOM_TO_GROW;
    stages.iter().all(|stage| stage.stays_in_cache(axes, outer))
        && (!axes.guards.less(tiles, FEWEST_TILES)
            || has_room && axes.assume_at_most(&work, Kernel::PARALLEL_WORK))
}

/// Takes reduced axes out of `outer` where that fits. The stages that still fold outer axes have to agree on them.
pub(crate) fn settle(axes: &mut Axes, stages: &[Outline], mut outer: Vec<Axis>) -> Option<Vec<Axis>> {
    let mut reductions: Vec<&Outline> = stages.iter().filter(|stage| !stage.reduced.is_empty()).collect();
    reductions
        .sort_by_key(|stage| !stage.axes.last().is_some_and(|innermost| stage.reduced.contains(innermost)));
    let mut split: Option<Vec<Axis>> = None;
    for stage in reductions {
        let (folded, kept): (Vec<Axis>, Vec<Axis>) =
            outer.iter().partition(|axis| stage.reduced.contains(axis));
        match &split {
            _ if folded.is_empty() => {}
            Some(axes) if *axes == folded => {}
            Some(_) => return None,
            None if fits(axes, stages, &kept) || stages.len() == 1 && stage.is_too_short_to_split(axes) => {
                outer = kept
            }
            None => split = Some(folded),
        }
    }
    // Tiles that take turns at one partial result would each have to pack a contraction's factors anew.
    let mut contractions = stages.iter().filter(|stage| stage.sides.is_some()).peekable();
    if let (Some(split), Some(_)) = (split, contractions.peek()) {
        contractions.find(|stage| stage.reduced.contains(&split[0]))?;
    }
    Some(outer)
}
