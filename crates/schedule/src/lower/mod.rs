//! Makes a stage for each stored value, following the others back through index arithmetic.

mod in_place;
mod inline;
mod routine;

use std::sync::Arc;

use primfuse_ir::{
    Binary, Coordinate, DType, Destination, Elementwise, Graph, Literal, Node, Origin, Prim, Program, Region,
    Size, TensorType, Value, contiguous_strides, trace,
};
use rustc_hash::FxHashMap;

use self::in_place::BaseCopy;
use crate::axes::{Axes, Axis};
use crate::body::BodyBuilder;
use crate::stage::{Element, Stage, Tensor, Tensors};
use crate::{BufferId, Combine, Expr, Operand, Place, Reduction, Sink, materialize};

/// The stages in an order in which they can run. The inputs are the first tensors.
pub(crate) fn lower(program: &Program, axes: &mut Axes) -> (Vec<Stage>, Tensors) {
    let graph = &program.graph;
    let mut lowering = Lowering {
        graph,
        axes,
        tensors: Tensors::default(),
        stored: vec![None; graph.value_count()],
        results: FxHashMap::default(),
        stages: Vec::new(),
        base_copies: Vec::new(),
        current: StageInProgress::default(),
    };
    for (number, (&param, strides)) in graph.body.params.iter().zip(&program.input_strides).enumerate() {
        lowering.stored[param.index()] = Some(lowering.tensor(param, Place::Input(number), strides.clone()));
    }
    let mut copies = Vec::new();
    for (number, (&value, destination)) in graph.body.results.iter().zip(&program.destinations).enumerate() {
        let strides = match destination {
            Destination::Fresh { strides } => strides.clone(),
            Destination::AnyOrder if lowering.is_empty(&graph[value].shape) => {
                contiguous_strides(&graph[value].shape)
            }
            Destination::AnyOrder => Vec::new(),
            Destination::Input(_) => continue,
        };
        let buffer = lowering.tensor(value, Place::Result(number), strides);
        if graph.producer(value).is_none() || *lowering.results.entry(value).or_insert(buffer) != buffer {
            copies.push((value, buffer));
        }
    }
    for (node, is_factor) in materialize::stored_nodes(graph, &program.guards) {
        lowering.node(node, is_factor);
    }
    for (value, buffer) in copies {
        lowering.copy(value, buffer, |_| {});
    }
    lowering.overwrite_inputs(program);
    (lowering.stages, lowering.tensors)
}

#[derive(Default)]
struct StageInProgress {
    axes: Vec<Axis>,
    ordered: bool,
    builder: BodyBuilder<Element>,
    evaluated: FxHashMap<(Value, Vec<Size>), Operand>,
    origins: Vec<Arc<Origin>>,
}

struct Lowering<'a> {
    graph: &'a Graph,
    axes: &'a mut Axes,
    tensors: Tensors,
    /// By value, once its stage has been made.
    stored: Vec<Option<BufferId>>,
    /// The values that are computed straight into a result of the program.
    results: FxHashMap<Value, BufferId>,
    stages: Vec<Stage>,
    base_copies: Vec<BaseCopy>,
    current: StageInProgress,
}

impl Lowering<'_> {
    fn tensor(&mut self, value: Value, place: Place, strides: Vec<Size>) -> BufferId {
        let TensorType { dtype, shape } = self.graph[value].clone();
        self.tensors.add(Tensor { dtype, place, shape, strides })
    }

    /// Its layout is left to the first stage that writes it.
    fn temporary(&mut self, value: Value) -> BufferId {
        self.tensor(value, Place::Temporary, Vec::new())
    }

    fn is_empty(&mut self, shape: &[Size]) -> bool {
        shape.iter().any(|extent| self.axes.guards.equal(extent, 0))
    }

    /// Starts a stage over the shape, and gives the index of its current point.
    fn begin(&mut self, shape: &[Size]) -> Option<Vec<Size>> {
        if self.is_empty(shape) {
            return None;
        }
        let coordinate = |extent: &Size| {
            if *extent == Size::ONE {
                return Size::ZERO;
            }
            let axis = self.axes.add(extent.clone());
            self.current.axes.push(axis);
            axis.into()
        };
        Some(shape.iter().map(coordinate).collect())
    }

    fn finish(&mut self, sinks: Vec<Sink<Element>>, reduced: Vec<Axis>) {
        let StageInProgress { axes, ordered, mut builder, origins, .. } = std::mem::take(&mut self.current);
        builder.body.sinks = sinks;
        let mut stage = Stage { axes, reduced, ordered, body: builder.body, origins, routine: None };
        stage.resolve(self.axes);
        let is_laid_out = |tensor: &Tensor| tensor.strides.len() == tensor.shape.len();
        let known = stage.body.accesses().filter(|element| is_laid_out(&self.tensors[element.buffer]));
        let offsets: Vec<Size> = known.map(|element| self.tensors.address(element).offset).collect();
        // A contraction can give any layout, and the order of its result's dims says which is wanted.
        if stage.body.factors().is_none() {
            stage.axes = self.axes.memory_order(&stage.axes, &offsets);
        }
        for Element { buffer, index } in stage.body.stores() {
            if !is_laid_out(&self.tensors[*buffer]) {
                // A dim that this stage does not walk, such as that of a thin piece to concatenate, stays outside.
                let mut order: Vec<usize> = (0..index.len()).collect();
                order.sort_by_key(|&dim| stage.axes.iter().rposition(|&axis| index[dim].mentions(axis)));
                self.tensors[*buffer].pack(&order);
            }
        }
        self.stages.push(stage);
    }

    fn node(&mut self, node: &Node, is_factor: bool) {
        let graph = self.graph;
        let buffer = |&value| self.results.get(&value).copied().unwrap_or_else(|| self.temporary(value));
        let buffers: Vec<BufferId> = node.results.iter().map(buffer).collect();
        match &node.prim {
            Prim::Sort { .. } | Prim::If | Prim::While => self.routine(node, &buffers),
            Prim::Reduce { dims, identity } => {
                let combine = if is_float_sum(graph, &node.regions[0]) {
                    Combine::FloatSum
                } else {
                    function(graph, &node.regions[0])
                };
                self.fold(node, dims, identity, combine, &buffers);
            }
            Prim::Scan { dim, identity } => {
                self.fold(node, &[*dim], identity, function(graph, &node.regions[0]), &buffers)
            }
            Prim::Dot { dims } => {
                let zero = Literal::from_i64(graph[node.results[0]].dtype, 0);
                self.fold(node, dims, &[zero], Combine::Products, &buffers);
            }
            Prim::Pad { starts, fill } => {
                // The copy is made anyway, so it may as well give a convolution its channels last.
                let tensor = &mut self.tensors[buffers[0]];
                let has_channels = tensor
                    .shape
                    .last()
                    .is_some_and(|channels| self.axes.hint(channels) >= self.axes.target.lanes);
                if is_factor && has_channels && tensor.strides.is_empty() {
                    tensor.strides = contiguous_strides(&tensor.shape);
                }
                self.pad(node, starts, *fill, buffers[0]);
            }
            Prim::UpdateSlice { starts, steps } => {
                self.update(node, buffers[0], None, &[], |_, index| inline::sliced(index, starts, steps));
            }
            Prim::Scatter { coordinates, combine } => {
                let dims = 0..graph[node.operands[1]].shape.len();
                let colliding: Vec<usize> =
                    dims.filter(|&dim| !coordinates.contains(&Coordinate::Dim(dim))).collect();
                self.update(node, buffers[0], *combine, &colliding, |this, index| {
                    this.locate(coordinates, &node.operands[2..], index, &graph[node.results[0]].shape)
                });
            }
            Prim::Concat { dim } => {
                let (mut pieces, mut end) = (Vec::new(), Size::ZERO);
                for &piece in &node.operands {
                    pieces.push((piece, end.clone()));
                    end = end + &graph[piece].shape[*dim];
                }
                // The first to be written decides the layout, which a thin piece says little about.
                pieces.sort_by_key(|(piece, _)| graph[*piece].shape[*dim] == Size::ONE);
                for (piece, start) in pieces {
                    self.note(node);
                    self.copy(piece, buffers[0], |index| index[*dim] = &index[*dim] + &start);
                }
            }
            Prim::Check(error) => {
                if let Some(index) = self.begin(&graph[node.operands[0]].shape) {
                    self.note(node);
                    let condition = self.evaluate(node.operands[0], &index);
                    self.finish(vec![Sink::Check(condition, error.clone())], Vec::new());
                }
            }
            _ => {
                if let Some(index) = self.begin(&graph[node.results[0]].shape) {
                    let store = |(&value, &buffer)| {
                        Sink::Store(Element { buffer, index: index.clone() }, self.evaluate(value, &index))
                    };
                    let sinks = node.results.iter().zip(&buffers).map(store).collect();
                    self.finish(sinks, Vec::new());
                }
            }
        }
        self.current.origins.clear();
        for (result, buffer) in node.results.iter().zip(buffers) {
            // What takes no operands is cheaper to compute again than to load.
            self.stored[result.index()] = (!node.operands.is_empty()).then_some(buffer);
        }
    }

    /// Stores the value in the buffer, each element at the index that `displace` makes of its own.
    fn copy(&mut self, value: Value, buffer: BufferId, displace: impl Fn(&mut [Size])) {
        if let Some(mut index) = self.begin(&self.graph[value].shape) {
            let element = self.evaluate(value, &index);
            displace(&mut index);
            self.finish(vec![Sink::Store(Element { buffer, index }, element)], Vec::new());
        }
    }

    /// Fills only the border, so that each element is written once.
    fn pad(&mut self, node: &Node, starts: &[Size], fill: Literal, buffer: BufferId) {
        let (inner, mut shape) =
            (&self.graph[node.operands[0]].shape, self.graph[node.results[0]].shape.clone());
        self.note(node);
        self.copy(node.operands[0], buffer, |index| {
            index.iter_mut().zip(starts).for_each(|(own, start)| *own = &*own + start)
        });
        for dim in 0..shape.len() {
            let end = &starts[dim] + &inner[dim];
            let after = &shape[dim] - &end;
            // Each is a start, a width, and how many such borders lie `end` apart.
            let borders = if after == starts[dim] {
                vec![(Size::ZERO, after, 2)]
            } else {
                vec![(Size::ZERO, starts[dim].clone(), 1), (end.clone(), after, 1)]
            };
            for (start, width, count) in borders {
                shape[dim] = width;
                let Some(mut index) = self.begin(&[&[count.into()], &shape[..]].concat()) else { continue };
                let side = index.remove(0);
                (0..dim).for_each(|done| index[done] = &index[done] + &starts[done]);
                index[dim] = &index[dim] + start + side * &end;
                let value = self.current.builder.push(Expr::Constant(fill));
                self.note(node);
                self.finish(vec![Sink::Store(Element { buffer, index }, value)], Vec::new());
            }
            shape[dim] = inner[dim].clone();
        }
    }

    /// Copies the first operand, and puts each element of the second where `target` says. Along the `colliding`
    /// dims, several may go to one place.
    fn update(
        &mut self,
        node: &Node,
        buffer: BufferId,
        combine: Option<Binary>,
        colliding: &[usize],
        target: impl FnOnce(&mut Self, &[Size]) -> Vec<Size>,
    ) {
        let (base, stages_before) = (node.operands[0], self.stages.len());
        self.note(node);
        self.copy(base, buffer, |_| {});
        if let Some(from) = self.stored[base.index()].filter(|_| self.stages.len() == stages_before + 1) {
            self.base_copies.push(BaseCopy { stage: stages_before, from, to: buffer });
        }
        let Some(index) = self.begin(&self.graph[node.operands[1]].shape) else { return };
        self.note(node);
        let (mut value, element) =
            (self.evaluate(node.operands[1], &index), Element { buffer, index: target(self, &index) });
        // Even where it goes unused, this load orders the stage after the copy.
        let old = self.current.builder.push(Expr::Load(element.clone()));
        if let Some(op) = combine {
            value = self.current.builder.push(Expr::Apply(Elementwise::Binary(op), vec![old, value]));
        }
        let reduced: Vec<Axis> = colliding.iter().filter_map(|&dim| index[dim].as_symbol()).collect();
        self.current.ordered = !reduced.is_empty();
        self.finish(vec![Sink::Store(element, value)], reduced);
    }

    fn fold(
        &mut self,
        node: &Node,
        dims: &[usize],
        identity: &[Literal],
        combine: Combine,
        buffers: &[BufferId],
    ) {
        let graph = self.graph;
        self.note(node);
        let at = |index: &[Size]| {
            buffers.iter().map(|&buffer| Element { buffer, index: index.to_vec() }).collect::<Vec<_>>()
        };
        if let Some(index) = self.begin(&graph[node.operands[0]].shape) {
            let inputs = node.operands.iter().map(|&operand| self.evaluate(operand, &index)).collect();
            self.current.ordered = matches!(node.prim, Prim::Scan { .. });
            let kept = (0..index.len()).filter(|dim| self.current.ordered || !dims.contains(dim));
            let outputs = at(&kept.map(|dim| index[dim].clone()).collect::<Vec<_>>());
            let reduction =
                Reduction { combine, identity: identity.to_vec(), inputs, outputs, accumulate: false };
            let reduced = dims.iter().filter_map(|&dim| index[dim].as_symbol()).collect();
            self.finish(vec![Sink::Reduce(reduction)], reduced);
        } else if let Some(index) = self.begin(&graph[node.results[0]].shape) {
            let fill = |(element, &literal)| {
                Sink::Store(element, self.current.builder.push(Expr::Constant(literal)))
            };
            let sinks = at(&index).into_iter().zip(identity).map(fill).collect();
            self.finish(sinks, Vec::new());
        }
    }

    fn note(&mut self, node: &Node) {
        if !self.current.origins.iter().any(|origin| Arc::ptr_eq(origin, &node.origin)) {
            self.current.origins.push(node.origin.clone());
        }
    }
}

fn is_float_sum(graph: &Graph, region: &Region) -> bool {
    let (&[a, b], &[result]) = (&region.params[..], &region.results[..]) else { return false };
    graph[result].dtype.is_float()
        && graph.producer(result).is_some_and(|node| {
            node.prim == Prim::Elementwise(Elementwise::Binary(Binary::Add))
                && (node.operands == [a, b] || node.operands == [b, a])
        })
}

/// A reduction's region as a function of its own.
fn function(graph: &Graph, region: &Region) -> Combine {
    let dtypes: Vec<DType> = region.params.iter().map(|&param| graph[param].dtype).collect();
    Combine::Function(Arc::new(trace::scalar_function(&dtypes, |params| {
        let mut copies: FxHashMap<Value, Value> =
            region.params.iter().copied().zip(params.iter().copied()).collect();
        for node in graph.nodes_of(region) {
            let operands: Vec<Value> = node.operands.iter().map(|operand| copies[operand]).collect();
            let results = match &node.prim {
                Prim::Constant(literal) => vec![trace::constant(*literal, &[])],
                Prim::Elementwise(op) => trace::elementwise(op.clone(), &operands),
                other => unreachable!("a verified reduction holds no {other:?}"),
            };
            copies.extend(node.results.iter().copied().zip(results));
        }
        region.results.iter().map(|result| copies[result]).collect()
    })))
}
