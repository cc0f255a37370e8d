//! Turns each group into a kernel: a parallel loop over tiles of its outer axes.
//!
//! Tile sizes are expressions of the shape alone, so one kernel serves many shapes, and the order of a sum
//! never depends on the number of threads.

use std::sync::Arc;

use primfuse_ir::{DType, Literal, Origin, Size, Symbol};
use rustc_hash::FxHashMap;

use crate::axes::{Axes, Axis};
use crate::body::BodyBuilder;
use crate::fuse::Group;
use crate::nest::{self, Draft};
use crate::stage::{Element, Stage, Tensor, Tensors};
use crate::{Body, BufferId, Combine, Expr, Kernel, Loop, Place, Reduction, Sink, Statement, prefetch};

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
/// The most tasks that a reduction is split into.
const MAX_CHUNKS: i64 = 32;
/// The fewest points of a kernel's stages that are worth one more partial result.
const FEWEST_TERMS: i64 = 256;
/// Partial results lie this many elements apart, so that threads do not share a cache line.
const PARTIAL_GAP: i64 = 16;

pub(crate) fn kernels(groups: Vec<Group>, tensors: &mut Tensors, axes: &mut Axes) -> Vec<Kernel> {
    let mut users: FxHashMap<BufferId, Option<usize>> = FxHashMap::default();
    for (number, group) in groups.iter().enumerate() {
        for element in group.stages.iter().flat_map(|stage| stage.body.accesses()) {
            users.entry(element.buffer).or_insert(Some(number)).take_if(|user| *user != number);
        }
    }
    let mut kernels = Vec::new();
    for group in groups {
        let (kernel, mergers) =
            Tiler::new(group, tensors, axes).into_kernel(&|buffer| users[&buffer].is_some());
        kernels.push(kernel);
        for merger in mergers {
            kernels.push(Tiler::new(merger, tensors, axes).into_kernel(&|_| false).0);
        }
    }
    kernels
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
        let mut tiler = Self { tensors, axes, stages, cuts: Vec::new(), split };
        let sizes = tiler.tile_sizes(&outer);
        for (axis, size) in outer.into_iter().zip(sizes) {
            let extent = tiler.axes.extent(axis).clone();
            let count = if size == extent { Size::ONE } else { tiler.axes.define(extent.ceil_div(&size)) };
            tiler.cuts.push(Cut { axis, count, size, start: Size::ZERO, extent });
        }
        tiler
    }

    /// Starts from the least extents that keep accesses contiguous, and grows from the innermost axis outward.
    fn tile_sizes(&mut self, outer: &[Axis]) -> Vec<Size> {
        let mut row = Size::ONE;
        let mut least = vec![1; outer.len()];
        let mut require = |axis: Option<&Axis>, extent: i64| {
            if let Some(position) = outer.iter().position(|own| Some(own) == axis) {
                least[position] = extent.max(least[position]);
            }
        };

        for stage in &self.stages {
            let own_row = self.axes.volume(stage.axes.iter().filter(|axis| !outer.contains(axis)));
            if own_row != Size::ONE {
                require(stage.axes.last(), COLUMN_RUN);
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
        if folded.is_empty() {
            body.extend(self.nests(self.drafts(&self.stages, &scratch)));
        } else {
            body.extend(self.nests(self.drafts(&resets, &scratch)));
            let boundary = |chunk: Size| (chunk * &folded_tiles).floor_div(&chunks);
            let first = self.name(boundary(chunk.clone()), &folded_tiles, &mut body);
            let tiles = Loop {
                counter: self.axes.add_opaque(folded_tiles.clone(), 0),
                extent: boundary(&chunk + 1) - boundary(chunk),
            };
            let mut tile = Vec::new();
            self.locate(&folded, first + tiles.counter, &mut tile);
            tile.extend(self.nests(self.drafts(&self.stages, &scratch)));
            body.push(Statement::Loop(tiles, tile));
        }
        (Kernel { task, tasks, body, work, origins }, mergers)
    }

    /// Into how many tasks the folded tiles of each parallel tile are divided.
    fn chunks(&mut self, parallel_tiles: &Size, folded_tiles: &Size) -> Size {
        if self.split.is_empty() {
            return Size::ONE;
        }
        let (mut points, mut partials) = (Size::ZERO, Size::ZERO);
        for stage in &self.stages {
            points = points + self.axes.volume(&stage.axes);
            if stage.reduced.contains(&self.split[0]) {
                partials = partials
                    + self.axes.volume(stage.axes.iter().filter(|axis| !stage.reduced.contains(axis)));
            }
        }
        let worthwhile = points.floor_div(partials * FEWEST_TERMS);
        let wanted = Size::from(MAX_CHUNKS).ceil_div(parallel_tiles);
        self.axes.define(wanted.minimum(worthwhile).minimum(folded_tiles).maximum(1))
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

    /// Makes each stage that folds outer axes accumulate into one partial result for each chunk. Gives the
    /// stages that reset those, and the groups that merge them.
    fn split_reductions(&mut self, chunk: &Size, chunks: &Size) -> (Vec<Stage>, Vec<Group>) {
        let (mut resets, mut mergers) = (Vec::new(), Vec::new());
        for stage in
            self.stages.iter_mut().filter(|stage| stage.reduced.iter().any(|axis| self.split.contains(axis)))
        {
            let [Sink::Reduce(reduction)] = &mut stage.body.sinks[..] else {
                unreachable!("only reductions fold axes")
            };
            let kept: Vec<Axis> =
                stage.axes.iter().copied().filter(|axis| !stage.reduced.contains(axis)).collect();
            let identity: Vec<Literal> = match reduction.combine {
                Combine::FloatSum => vec![reduction.identity[0].convert(DType::F64)],
                Combine::Function(_) => reduction.identity.clone(),
            };
            let shape: Vec<Size> = [chunks]
                .into_iter()
                .chain(kept.iter().map(|&axis| self.axes.extent(axis)))
                .cloned()
                .collect();
            let mut strides = primfuse_ir::contiguous_strides(&shape);
            strides[0] = strides[0].ceil_div(PARTIAL_GAP) * PARTIAL_GAP;
            let partial = |dtype| Tensor {
                dtype,
                place: Place::Temporary,
                shape: shape.clone(),
                strides: strides.clone(),
            };
            let partials: Vec<BufferId> =
                identity.iter().map(|literal| self.tensors.add(partial(literal.dtype()))).collect();
            let at = |chunk: &Size| {
                let index: Vec<Size> =
                    [chunk.clone()].into_iter().chain(kept.iter().map(|&axis| axis.into())).collect();
                partials.iter().map(move |&buffer| Element { buffer, index: index.clone() })
            };
            let stage_of =
                |axes, reduced, body| Stage { axes, reduced, body, origins: stage.origins.clone() };

            let mut reset = BodyBuilder::default();
            for (element, &literal) in at(chunk).zip(&identity) {
                let value = reset.push(Expr::Constant(literal));
                reset.body.sinks.push(Sink::Store(element, value));
            }
            resets.push(stage_of(kept.clone(), Vec::new(), reset.body));

            let mut merge = BodyBuilder::default();
            let across = self.axes.add(chunks.clone());
            let inputs = at(&across.into()).map(|element| merge.push(Expr::Load(element))).collect();
            let outputs = std::mem::replace(&mut reduction.outputs, at(chunk).collect());
            let total = Reduction {
                combine: reduction.combine.clone(),
                identity,
                inputs,
                outputs,
                accumulate: false,
            };
            let body = Body { exprs: merge.body.exprs, sinks: vec![Sink::Reduce(total)] };
            mergers.push(Group {
                stages: vec![stage_of([&[across], &kept[..]].concat(), vec![across], body)],
                outer: kept,
            });
            reduction.accumulate = true;
        }
        (resets, mergers)
    }

    /// Shrinks each private temporary to one tile. Gives the dims of those that tile-local axes now index.
    fn move_to_scratch(&mut self, is_private: &dyn Fn(BufferId) -> bool) -> FxHashMap<Element, LocalIndex> {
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

    fn drafts(&self, stages: &[Stage], scratch: &FxHashMap<Element, LocalIndex>) -> Vec<Draft> {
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
            self.tensors.address(&Element {
                buffer: element.buffer,
                index: element.index.iter().enumerate().map(coordinate).collect(),
            })
        };
        let drafts = stages.iter().map(|stage| {
            let extent = |axis| cut(axis).map_or_else(|| self.axes.extent(axis), |cut| &cut.extent).clone();
            let loops = stage.axes.iter().map(|&axis| Loop { counter: axis, extent: extent(axis) });
            let (reduced, kept) = loops
                .filter(|own| own.extent != Size::ONE)
                .partition(|own| stage.reduced.contains(&own.counter));
            Draft { kept, reduced, body: stage.body.map(address, global) }
        });
        drafts.collect()
    }

    fn nests(&mut self, drafts: Vec<Draft>) -> Vec<Statement> {
        let outer: Vec<Axis> = self.cuts.iter().map(|cut| cut.axis).collect();
        let mut nests = nest::arrange(drafts, &outer, self.tensors, self.axes);
        if let Some((start, step)) =
            self.cuts.iter().rev().find_map(|cut| Some((cut.start.as_symbol()?, &cut.size)))
        {
            prefetch::add_prefetches(&mut nests, start, step, self.tensors);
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

fn writes(stage: &Stage, buffer: BufferId) -> bool {
    stage.body.stores().any(|element| element.buffer == buffer)
}

/// For each dim, the index within the tile, or `None` if the tile holds the whole dim.
type LocalIndex = Vec<Option<Size>>;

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
