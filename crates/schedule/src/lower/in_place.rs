//! Writes over memory whose old contents are dead.

use primfuse_ir::{Destination, Program, Value};
use rustc_hash::FxHashMap;

use super::Lowering;
use crate::stage::{Element, Stage};
use crate::{BufferId, Place, Sink};

/// A stage that copies a whole buffer, so that later stages can change a part of the copy.
pub(super) struct BaseCopy {
    pub stage: usize,
    pub from: BufferId,
    pub to: BufferId,
}

impl Lowering<'_> {
    /// Updates the original instead of its copy wherever the original is not read again, and is either a
    /// temporary or the input that the copy ends up in. Gives the new home of each buffer that moves.
    fn skip_copies(
        &mut self,
        updates: &[(Value, BufferId)],
        inputs_overlap: bool,
    ) -> FxHashMap<BufferId, BufferId> {
        let mut last_read = FxHashMap::default();
        for (position, stage) in self.stages.iter().enumerate() {
            last_read.extend(stage.body.loads().map(|element| (element.buffer, position)));
        }
        // Where the contents of a buffer finally go, if that is one input and nowhere else.
        let mut fates: FxHashMap<BufferId, Option<BufferId>> = FxHashMap::default();
        for &(value, input) in updates {
            if let Some(buffer) = self.stored[value.index()] {
                fates.entry(buffer).and_modify(|fate| *fate = None).or_insert(Some(input));
            }
        }
        let (mut homes, mut skipped) = (FxHashMap::default(), vec![false; self.stages.len()]);
        let mut moves = Vec::new();
        let routines = self.stages.iter().filter(|stage| stage.routine.is_some());
        let routine_outputs: Vec<BufferId> =
            routines.flat_map(|stage| stage.body.stores()).map(|to| to.buffer).collect();
        for BaseCopy { stage, from, to } in std::mem::take(&mut self.base_copies).into_iter().rev() {
            let is_last_read = last_read.get(&from) == Some(&stage);
            let home = *homes.get(&to).unwrap_or(&to);
            if matches!(self.tensors[home].place, Place::Result(_)) {
                // The original is made in the result to begin with.
                let is_free = self.tensors[from].place == Place::Temporary && !fates.contains_key(&from);
                if is_last_read && is_free && !routine_outputs.contains(&from) {
                    homes.insert(from, home);
                    skipped[stage] = true;
                }
                continue;
            }
            let fate = fates.get(&to).copied();
            let may_change = match self.tensors[from].place {
                Place::Temporary => !fates.contains_key(&from),
                Place::Input(_) => fate == Some(Some(from)) && !inputs_overlap,
                Place::Result(_) | Place::Scratch => false,
            };
            if may_change && is_last_read {
                fates.extend(fate.map(|fate| (from, fate)));
                moves.push((to, from));
                skipped[stage] = true;
            }
        }
        for (to, from) in moves.into_iter().rev() {
            homes.insert(to, *homes.get(&from).unwrap_or(&from));
        }
        let mut skipped = skipped.into_iter();
        self.stages.retain(|_| skipped.next() == Some(false));
        let moved = |element: &Element| Element {
            buffer: *homes.get(&element.buffer).unwrap_or(&element.buffer),
            index: element.index.clone(),
        };
        for stage in &mut self.stages {
            if stage.body.accesses().any(|element| homes.contains_key(&element.buffer)) {
                stage.body = stage.body.map(moved, Clone::clone);
            }
        }
        homes
    }

    /// Copies new contents over the inputs, each as soon as the old ones are dead and every check has passed.
    /// Where the new contents are computed element by element from the old, fusion makes this an update in place.
    pub(super) fn overwrite_inputs(&mut self, program: &Program) {
        let mut updates = Vec::new();
        for (&value, destination) in self.graph.body.results.iter().zip(&program.destinations) {
            match *destination {
                Destination::Input(input) if value != self.graph.body.params[input] => {
                    if self.graph.producer(value).is_none() {
                        let snapshot = self.temporary(value);
                        self.copy(value, snapshot, |_| {});
                        self.stored[value.index()] = Some(snapshot);
                    }
                    updates.push((value, BufferId(input)));
                }
                _ => {}
            }
        }
        let homes = self.skip_copies(&updates, program.inputs_overlap);
        for buffer in self.stored.iter_mut().flatten() {
            *buffer = *homes.get(buffer).unwrap_or(buffer);
        }
        let first_update = self.stages.len();
        for (value, input) in updates {
            if self.stored[value.index()] != Some(input) {
                self.copy(value, input, |_| {});
            }
        }
        if program.inputs_overlap {
            return;
        }
        let mut last_use = FxHashMap::default();
        let mut last_check = 0;
        let mut positions: Vec<usize> = (0..first_update).collect();
        for (position, stage) in self.stages[..first_update].iter().enumerate() {
            let inputs =
                stage.body.loads().filter(|at| matches!(self.tensors[at.buffer].place, Place::Input(_)));
            last_use.extend(inputs.chain(stage.body.stores()).map(|element| (element.buffer, position)));
            if stage.body.sinks.iter().any(|sink| matches!(sink, Sink::Check(..))) {
                last_check = position;
            }
        }
        for update in &self.stages[first_update..] {
            let uses = update.body.accesses().filter_map(|element| last_use.get(&element.buffer).copied());
            positions.push(uses.fold(last_check, usize::max));
        }
        let mut placed: Vec<(usize, Stage)> = positions.into_iter().zip(self.stages.drain(..)).collect();
        placed.sort_by_key(|(position, _)| *position);
        self.stages = placed.into_iter().map(|(_, stage)| stage).collect();
    }
}
