//! Turns each group into a kernel: a parallel loop over tiles of its outer axes.
//!
//! Tile sizes are expressions of the shape, so one kernel serves many shapes, and the order of a sum never
//! depends on the number of threads.

mod partial;
mod scratch;
mod sizes;

use std::sync::Arc;

use primfuse_ir::{Graph, Origin, Size, Symbol};
use rustc_hash::FxHashMap;

use self::scratch::LocalIndex;
use crate::axes::{Axes, Axis};
use crate::contraction::{self, Strategy};
use crate::fuse::Group;
use crate::routine::routine;
use crate::stage::{Element, Stage, Tensors};
use crate::{BufferId, Kernel, Loop, Nest, NestKind, Statement, Step, nest, prefetch};

pub(crate) fn steps(graph: &Graph, groups: Vec<Group>, tensors: &mut Tensors, axes: &mut Axes) -> Vec<Step> {
    let mut users: FxHashMap<BufferId, Option<usize>> = FxHashMap::default();
    for (number, group) in groups.iter().enumerate() {
        for element in group.stages.iter().flat_map(|stage| stage.body.accesses()) {
            users.entry(element.buffer).or_insert(Some(number)).take_if(|user| *user != number);
        }
    }
    let mut steps = Vec::new();
    for group in groups {
        if let Some(node) = &group.stages[0].routine {
            steps.push(Step::Routine(routine(graph, &group.stages[0], node, tensors, axes)));
            continue;
        }
        let (kernel, mergers) =
            Tiler::new(group, tensors, axes).into_kernel(&|buffer| users[&buffer].is_some());
        steps.push(Step::Kernel(kernel));
        for merger in mergers {
            steps.push(Step::Kernel(Tiler::new(merger, tensors, axes).into_kernel(&|_| false).0));
        }
    }
    steps
}

/// How an outer axis is cut. Within a tile, the axis itself counts from zero.
struct Cut {
    axis: Axis,
    /// The extent of a whole tile.
    size: Size,
    count: Size,
    /// Where the current tile starts, and how far it reaches.
    start: Size,
    extent: Size,
}

struct Tiler<'a> {
    tensors: &'a mut Tensors,
    axes: &'a mut Axes,
    stages: Vec<Stage>,
    /// From outermost to innermost.
    cuts: Vec<Cut>,
    /// The outer axes that some stage folds away.
    split: Vec<Axis>,
    /// For each stage that is a contraction, in order.
    strategies: Vec<Strategy>,
}

impl<'a> Tiler<'a> {
    fn new(Group { mut stages, outer }: Group, tensors: &'a mut Tensors, axes: &'a mut Axes) -> Self {
        stages.iter_mut().for_each(|stage| stage.resolve(axes));
        let largest =
            stages.iter().min_by_key(|stage| -axes.hint(&axes.volume(&stage.axes))).expect("a stage");
        let shared = axes.leaves(&outer);
        let outer: Vec<Axis> = largest.axes.iter().copied().filter(|axis| shared.contains(axis)).collect();
        let split = outer
            .iter()
            .copied()
            .filter(|axis| stages.iter().any(|stage| stage.reduced.contains(axis)))
            .collect();
        let mut tiler = Self { tensors, axes, stages, cuts: Vec::new(), split, strategies: Vec::new() };
        let mut heaviest: Option<(i64, &Stage, Strategy)> = None;
        for stage in tiler.stages.iter().filter(|stage| stage.body.factors().is_some()) {
            let strategy =
                Strategy::choose(tiler.draft(stage, &FxHashMap::default()), tiler.tensors, tiler.axes);
            let work = tiler.axes.hint(&stage.work(tiler.axes));
            if heaviest.is_none_or(|(most, ..)| work > most) {
                heaviest = Some((work, stage, strategy));
            }
            tiler.strategies.push(strategy);
        }
        let sizes = match heaviest {
            Some((_, stage, strategy)) => {
                contraction::tile_sizes(stage, strategy, &tiler.stages, &outer, tiler.tensors, tiler.axes)
            }
            None => outer.iter().copied().zip(tiler.tile_sizes(&outer)).collect(),
        };
        for (axis, size) in sizes {
            let extent = tiler.axes.extent(axis).clone();
            let count = if size == extent { Size::ONE } else { tiler.axes.define(extent.ceil_div(&size)) };
            tiler.cuts.push(Cut { axis, count, size, start: Size::ZERO, extent });
        }
        tiler
    }

    /// Also gives the groups that merge its partial results. `is_private` says that no other kernel uses a buffer.
    fn into_kernel(mut self, is_private: &dyn Fn(BufferId) -> bool) -> (Kernel, Vec<Group>) {
        let work = self.stages.iter().map(|stage| stage.work(self.axes)).sum();
        let mut origins: Vec<Arc<Origin>> = Vec::new();
        for origin in self.stages.iter().flat_map(|stage| &stage.origins) {
            if !origins.iter().any(|known| Arc::ptr_eq(known, origin)) {
                origins.push(origin.clone());
            }
        }
        let (folded, parallel): (Vec<usize>, Vec<usize>) =
            (0..self.cuts.len()).partition(|&cut| self.split.contains(&self.cuts[cut].axis));
        let count = |cuts: &[usize]| cuts.iter().map(|&cut| &self.cuts[cut].count).product::<Size>();
        let (parallel_tiles, folded_tiles) = (count(&parallel), count(&folded));
        let chunks = self.chunks(&parallel_tiles, &folded_tiles);
        let tasks = &chunks * &parallel_tiles;
        let task = self.axes.add_opaque(tasks.clone(), 0);

        let mut body = Vec::new();
        let chunk =
            if chunks == Size::ONE { Size::ZERO } else { Size::from(task).floor_div(&parallel_tiles) };
        let chunk = self.name(chunk, &chunks, &mut body);
        self.locate(&parallel, Size::from(task) - &chunk * &parallel_tiles, &mut body);
        let (resets, mergers) = self.split_reductions(&chunk, &chunks);
        let scratch = self.move_to_scratch(&|buffer| {
            resets.iter().all(|reset| !writes(reset, buffer)) && is_private(buffer)
        });
        let stages = self.stages.clone();
        if folded.is_empty() {
            body.extend(self.nests(&stages, &scratch));
        } else {
            body.extend(self.nests(&resets, &scratch));
            let boundary = |chunk: Size| (chunk * &folded_tiles).floor_div(&chunks);
            let first = self.name(boundary(chunk.clone()), &folded_tiles, &mut body);
            let tiles = Loop {
                counter: self.axes.add_opaque(folded_tiles.clone(), 0),
                extent: boundary(&chunk + 1) - boundary(chunk),
            };
            let mut tile = Vec::new();
            self.locate(&folded, first + tiles.counter, &mut tile);
            tile.extend(self.nests(&stages, &scratch));
            body.push(Statement::Loop(tiles, tile));
        }
        (Kernel { task, tasks, body, work, origins }, mergers)
    }

    /// Gives a size a name, so that it is computed once and stays opaque to simplification.
    fn name(&mut self, size: Size, at_most: &Size, statements: &mut Vec<Statement>) -> Size {
        if self.axes.is_fixed(&size) || size.as_symbol().is_some() {
            return size;
        }
        let symbol = self.axes.add_opaque(at_most + 1, self.axes.hint(at_most));
        statements.push(Statement::Let(symbol, size));
        symbol.into()
    }

    /// Sets the start and extent of these cuts to those of the tile with the given row-major number.
    fn locate(&mut self, cuts: &[usize], mut number: Size, statements: &mut Vec<Statement>) {
        let cuts: Vec<usize> =
            cuts.iter().copied().filter(|&cut| self.cuts[cut].count != Size::ONE).collect();
        let tiles: Size = cuts.iter().map(|&cut| &self.cuts[cut].count).product();
        for (position, &cut) in cuts.iter().enumerate().rev() {
            let (size, count, whole) =
                (self.cuts[cut].size.clone(), self.cuts[cut].count.clone(), self.cuts[cut].extent.clone());
            let rest = if position == 0 {
                Size::ZERO
            } else {
                self.name(number.floor_div(&count), &tiles, statements)
            };
            let start = self.name((number - &rest * count) * &size, &whole, statements);
            let is_even = whole.modulo(&size) == Size::ZERO;
            let extent = if is_even { size.clone() } else { size.minimum(whole - &start) };
            self.cuts[cut].extent = self.name(extent, &size, statements);
            self.cuts[cut].start = start;
            number = rest;
        }
    }

    /// The stage's loops within the current tile.
    fn draft(&self, stage: &Stage, scratch: &FxHashMap<Element, LocalIndex>) -> Nest {
        let cut = |axis: Symbol| self.cuts.iter().find(|cut| cut.axis == axis);
        let position = |symbol| match cut(symbol) {
            Some(cut) => Some(&cut.start + cut.counter()),
            None => self.axes.is_single(symbol).then_some(Size::ZERO),
        };
        let global = |index: &Size| index.substitute(&position);
        let address = |element: &Element| {
            let local = scratch.get(element);
            let coordinate = |(dim, index): (usize, _)| {
                local.and_then(|local| local[dim].clone()).unwrap_or_else(|| global(index))
            };
            let index = element.index.iter().enumerate().map(coordinate).collect();
            self.tensors.address(&Element { buffer: element.buffer, index })
        };
        let loops = |axes: &[Axis], reduced: bool| {
            let extent = |axis| cut(axis).map_or_else(|| self.axes.extent(axis), |cut| &cut.extent).clone();
            let axes = axes.iter().filter(|axis| stage.reduced.contains(axis) == reduced);
            axes.map(|&axis| Loop { counter: axis, extent: extent(axis) })
                .filter(|own| own.extent != Size::ONE)
                .collect()
        };
        let (kind, reduced) =
            if stage.ordered { (NestKind::Ordered, &stage.reduced) } else { (NestKind::Free, &stage.axes) };
        Nest::new(kind, loops(&stage.axes, false), loops(reduced, true), stage.body.map(address, global))
    }

    /// The number of the tile among those that differ for the nest, unless it reads what this kernel writes.
    fn reuse_key(&self, nest: &Nest) -> Option<Size> {
        let uses = |size: &Size| {
            let mut is_used =
                |symbol| nest.body.mentions(symbol) || nest.loops().any(|own| own.extent.mentions(symbol));
            !self.axes.is_fixed(size) && size.any_symbol(&mut is_used)
        };
        let is_stable =
            nest.body.loads().all(|from| self.stages.iter().all(|stage| !writes(stage, from.buffer)));
        let cuts = self.cuts.iter().filter(|cut| uses(&cut.start) || uses(&cut.extent));
        is_stable.then(|| cuts.fold(Size::ZERO, |key, cut| key * self.axes.extent(cut.axis) + &cut.start))
    }

    fn nests(&mut self, stages: &[Stage], scratch: &FxHashMap<Element, LocalIndex>) -> Vec<Statement> {
        let (mut drafts, mut strategies) = (Vec::new(), self.strategies.clone().into_iter());
        for stage in stages {
            let draft = self.draft(stage, scratch);
            let Some(strategy) = stage.body.factors().and_then(|_| strategies.next()) else {
                drafts.push(draft);
                continue;
            };
            let (mut packs, rest) = contraction::expand(draft, strategy, self.tensors, self.axes);
            packs.iter_mut().for_each(|pack| pack.reuse_key = self.reuse_key(pack));
            drafts.extend(packs.into_iter().chain(rest));
        }
        let outer: Vec<Axis> = self.cuts.iter().map(|cut| cut.axis).collect();
        let mut nests = nest::arrange(drafts, &outer, self.tensors, self.axes);
        let advance = self.cuts.iter().rev().find_map(|cut| Some((cut.start.as_symbol()?, &cut.size)));
        if let Some((start, step)) = advance.filter(|_| self.strategies.is_empty()) {
            prefetch::add_prefetches(&mut nests, start, step, self.tensors);
        }
        for nest in &mut nests {
            prefetch::prefetch_gathered_rows(nest, self.tensors, self.axes);
            nest::block_sums(nest, self.axes);
        }
        nests.into_iter().map(Statement::Nest).collect()
    }
}

impl Cut {
    /// The position within the tile.
    fn counter(&self) -> Size {
        if self.size == Size::ONE { Size::ZERO } else { self.axis.into() }
    }
}

fn writes(stage: &Stage, buffer: BufferId) -> bool {
    stage.body.stores().any(|element| element.buffer == buffer)
}
