//! Groups the stages that can run tile by tile over the same outer axes.
//!
//! An axis can be outer if no stage needs, at one of its values, what another stage touches at a different
//! value. A stage that folds an outer axis away cannot be read within its group, and keeps partial results.

use primfuse_ir::Size;

use crate::axes::{Axes, Axis};
use crate::outer::{Outline, fits, settle, should_chain};
use crate::stage::{Element, Stage, Tensors};
use crate::{BufferId, Kernel, Place, Sink};

/// How far back, in groups, a partner is looked for. It keeps compile time linear.
const WINDOW: usize = 48;
const MAX_STAGES: usize = 48;
pub(crate) struct Group {
    pub stages: Vec<Stage>,
    /// The axes to tile. Every stage has them all.
    pub outer: Vec<Axis>,
}

/// A group that may still grow.
struct Candidate {
    group: Group,
    /// All axes that could be outer.
    shared: Vec<Axis>,
    outlines: Vec<Outline>,
    reads: Vec<BufferId>,
    writes: Vec<BufferId>,
    /// The number of elements that its largest stage walks, going by the hints.
    points: i64,
    checks: bool,
    overwrites_input: bool,
}

/// The groups, in an order in which they can run.
pub(crate) fn fuse(
    stages: Vec<Stage>,
    tensors: &Tensors,
    axes: &mut Axes,
    inputs_overlap: bool,
) -> Vec<Group> {
    let mut fuser = Fuser { tensors, axes, inputs_overlap, order: Vec::new() };
    for stage in stages {
        let candidate = fuser.alone(stage);
        fuser.order.push(candidate);
        let mut newest = fuser.order.len() - 1;
        while let Some(merged) = fuser.merge_with_earlier(newest) {
            newest = merged;
        }
    }
    fuser.order.into_iter().map(|candidate| candidate.group).collect()
}

struct Fuser<'a> {
    tensors: &'a Tensors,
    axes: &'a mut Axes,
    inputs_overlap: bool,
    order: Vec<Candidate>,
}

fn intersects(a: &[BufferId], b: &[BufferId]) -> bool {
    a.iter().any(|buffer| b.contains(buffer))
}

fn extend_distinct(buffers: &mut Vec<BufferId>, more: impl IntoIterator<Item = BufferId>) {
    buffers.extend(more);
    buffers.sort();
    buffers.dedup();
}

impl Candidate {
    fn touches(&self, buffer: BufferId) -> bool {
        self.reads.contains(&buffer) || self.writes.contains(&buffer)
    }

    /// Every access, and whether it writes.
    fn accesses(&self) -> impl Iterator<Item = (&Element, bool)> {
        self.group.stages.iter().flat_map(|stage| {
            stage
                .body
                .stores()
                .map(|element| (element, true))
                .chain(stage.body.loads().map(|element| (element, false)))
        })
    }
}

impl Fuser<'_> {
    fn alone(&mut self, stage: Stage) -> Candidate {
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        extend_distinct(&mut reads, stage.body.loads().map(|element| element.buffer));
        extend_distinct(&mut writes, stage.body.stores().map(|element| element.buffer));
        let mut shared = self.axes.leaves(&stage.axes);
        let is_counted = |axis: &&Axis| stage.body.factors().is_none() || !stage.reduced.contains(axis);
        let points = self.axes.hint(&self.axes.volume(stage.axes.iter().filter(is_counted)));
        if stage.ordered {
            let reduced = self.axes.leaves(&stage.reduced);
            shared.retain(|axis| !reduced.contains(axis));
        }
        let outlines = vec![Outline::new(&stage, self.tensors, self.axes).map(|own| self.axes.leaves(own))];
        let outer = settle(self.axes, &outlines, shared.clone()).expect("one stage folds one set of axes");
        Candidate {
            points,
            outlines,
            checks: stage.body.sinks.iter().any(|sink| matches!(sink, Sink::Check(..))),
            overwrites_input: writes
                .iter()
                .any(|&buffer| matches!(self.tensors[buffer].place, Place::Input(_))),
            group: Group { stages: vec![stage], outer },
            shared,
            reads,
            writes,
        }
    }

    /// Whether all of `earlier` has to finish before any of `later` starts.
    fn is_fenced(&self, earlier: &Candidate, later: &Candidate) -> bool {
        later.overwrites_input && (earlier.checks || self.inputs_overlap)
    }

    fn depends(&self, earlier: usize, later: usize) -> bool {
        let (earlier, later) = (&self.order[earlier], &self.order[later]);
        intersects(&earlier.writes, &later.reads)
            || intersects(&earlier.reads, &later.writes)
            || self.is_fenced(earlier, later)
    }

    /// Merges the group with the partner that shares most memory with it, and gives its new position.
    fn merge_with_earlier(&mut self, later: usize) -> Option<usize> {
        let mut partners: Vec<(i64, usize)> = (later.saturating_sub(WINDOW)..later)
            .map(|earlier| {
                let buffers = self.order[later].reads.iter().chain(&self.order[later].writes);
                let common = buffers.filter(|&&buffer| self.order[earlier].touches(buffer));
                let touched = self.order[earlier].points.min(self.order[later].points);
                (common.map(|&buffer| self.tensors[buffer].elements(self.axes).min(touched)).sum(), earlier)
            })
            .filter(|&(saved, _)| saved > 0)
            .collect();
        partners.sort();
        partners.into_iter().rev().find_map(|(saved, earlier)| self.try_merge(earlier, later, saved))
    }

    fn try_merge(&mut self, earlier: usize, later: usize, saved: i64) -> Option<usize> {
        let (first, second) = (&self.order[earlier], &self.order[later]);
        let has_routine = [first, second].iter().any(|own| own.group.stages[0].routine.is_some());
        if has_routine
            || first.group.stages.len() + second.group.stages.len() > MAX_STAGES
            || self.is_fenced(first, second)
        {
            return None;
        }
        // What lies between the two and is needed by the later one has to move ahead of both.
        let mut needed = vec![later];
        for between in (earlier + 1..later).rev() {
            if needed.iter().any(|&user| self.depends(between, user)) {
                if self.depends(earlier, between) {
                    return None;
                }
                needed.push(between);
            }
        }
        let (first, second) = (&self.order[earlier], &self.order[later]);
        let (shared, outer) =
            self.axes.tentatively(|axes| join_axes(axes, self.tensors, first, second, saved))?;

        let mut between: Vec<(usize, Candidate)> =
            (earlier..).zip(self.order.drain(earlier..=later)).collect();
        let ((_, second), (_, mut merged)) = (between.pop()?, between.remove(0));
        merged.group.stages.extend(second.group.stages);
        merged.outlines.extend(second.outlines);
        extend_distinct(&mut merged.reads, second.reads);
        extend_distinct(&mut merged.writes, second.writes);
        merged.points = merged.points.max(second.points);
        merged.checks |= second.checks;
        merged.overwrites_input |= second.overwrites_input;
        (merged.shared, merged.group.outer) = (shared, outer);
        let (ahead, behind): (Vec<_>, Vec<_>) =
            between.into_iter().partition(|(position, _)| needed.contains(position));
        let position = earlier + ahead.len();
        let reordered = ahead.into_iter().chain([(earlier, merged)]).chain(behind);
        self.order.splice(earlier..earlier, reordered.map(|(_, candidate)| candidate));
        Some(position)
    }
}

/// If the two groups gain from running together, identifies their common axes, and gives those and the
/// ones among them to tile.
fn join_axes(
    axes: &mut Axes,
    tensors: &Tensors,
    first: &Candidate,
    second: &Candidate,
    saved: i64,
) -> Option<(Vec<Axis>, Vec<Axis>)> {
    let (mut hazards, mut reuses) = (Vec::new(), Vec::new());
    for (b, b_writes) in second.accesses().filter(|(element, _)| first.touches(element.buffer)) {
        for (a, a_writes) in first.accesses().filter(|(element, _)| element.buffer == b.buffer) {
            if a_writes == b_writes { &mut reuses } else { &mut hazards }.push((a, b));
        }
    }
    let independent = hazards.is_empty();
    if independent {
        hazards.extend(reuses.into_iter().min_by_key(|(element, _)| -tensors[element.buffer].elements(axes)));
    }

    while hazards.iter().any(|(a, b)| matching_axes(axes, tensors, a, b).is_none()) {}
    let (first_shared, second_shared) = (axes.leaves(&first.shared), axes.leaves(&second.shared));
    let matches: Vec<_> = hazards.iter().filter_map(|(a, b)| matching_axes(axes, tensors, a, b)).collect();
    let mut pairs: Vec<(Axis, Axis)> = Vec::new();
    for &(a, b) in &matches[0] {
        let is_new = pairs.iter().all(|&(other_a, other_b)| a != other_a && b != other_b);
        let everywhere = matches.iter().all(|found| found.contains(&(a, b)));
        if is_new && everywhere && first_shared.contains(&a) && second_shared.contains(&b) {
            pairs.push((a, b));
        }
    }

    // The second group is judged under the names that its axes are about to get.
    let rename = |own: &[Axis]| -> Vec<Axis> {
        let new_name = |axis| pairs.iter().find(|pair| pair.1 == axis).map_or(axis, |pair| pair.0);
        axes.leaves(own).into_iter().map(new_name).collect()
    };
    let outlines: Vec<Outline> =
        first.outlines.iter().chain(&second.outlines).map(|own| own.map(rename)).collect();
    let shared: Vec<Axis> =
        first_shared.into_iter().filter(|&axis| pairs.iter().any(|pair| pair.0 == axis)).collect();
    let larger = if first.points >= second.points { first } else { second };
    let loses_axes = rename(&larger.group.outer).iter().any(|axis| !shared.contains(axis));
    let gains = saved >= larger.points / 4 || !(loses_axes || independent);
    let work: Size = outlines.iter().map(|outline| &outline.work).sum();
    let is_small = work.as_const().is_some_and(|work| work < Kernel::PARALLEL_WORK);
    let loses_any =
        [first, second].iter().any(|own| rename(&own.group.outer).iter().any(|a| !shared.contains(a)));
    if !(gains || is_small) || loses_any && !fits(axes, &outlines, &shared) {
        return None;
    }
    let outer = settle(axes, &outlines, shared.clone())?;
    if [first, second].iter().all(|own| own.outlines.iter().any(Outline::is_contraction)) {
        let links = hazards.iter().map(|(element, _)| &tensors[element.buffer]);
        let link = links.max_by_key(|tensor| tensor.elements(axes))?.shape.iter().product();
        should_chain(axes, &outlines, &link).then_some(())?;
    }
    pairs.into_iter().for_each(|(a, b)| axes.identify(a, b));
    Some((shared, outer))
}

/// The pairs of axes that have equal values whenever the two accesses meet at one element. It gives `None`
/// after splitting an axis to line the two up, which outdates earlier answers.
fn matching_axes(axes: &mut Axes, tensors: &Tensors, a: &Element, b: &Element) -> Option<Vec<(Axis, Axis)>> {
    let mut pairs = Vec::new();
    for ((a, b), extent) in a.index.iter().zip(&b.index).zip(&tensors[a.buffer].shape) {
        let (Some(a), Some(b)) = (axes.digits(a, extent), axes.digits(b, extent)) else { continue };
        for (a, b) in a.into_iter().zip(b) {
            let (a_extent, b_extent) = (axes.extent(a).clone(), axes.extent(b).clone());
            if axes.guards.assume_equal(&a_extent, &b_extent) {
                pairs.push((a, b));
            } else if axes.split(a, &b_extent) || axes.split(b, &a_extent) {
                return None;
            } else {
                break;
            }
        }
    }
    Some(pairs)
}
