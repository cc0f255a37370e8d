//! Makes a stage for each stored value, following the others back through index arithmetic.

use std::sync::Arc;

use primfuse_ir::{
    Binary, Coordinate, DType, Destination, Elementwise, Error, ErrorKind, Graph, Literal, Node, Origin,
    Prim, Program, Region, Result, Size, TensorType, Value, trace,
};
use rustc_hash::FxHashMap;

use crate::axes::{Axes, Axis};
use crate::body::BodyBuilder;
use crate::stage::{Element, Stage, Tensor, Tensors};
use crate::{BufferId, Combine, Expr, Operand, Place, Reduction, Sink, materialize};

/// The stages in an order in which they can run. The inputs are the first tensors.
pub(crate) fn lower(program: &Program, axes: &mut Axes) -> Result<(Vec<Stage>, Tensors)> {
    let graph = &program.graph;
    let mut lowering = Lowering {
        graph,
        axes,
        tensors: Tensors::default(),
        stored: vec![None; graph.value_count()],
        results: FxHashMap::default(),
        stages: Vec::new(),
        current: StageInProgress::default(),
    };
    for (number, (&param, strides)) in graph.body.params.iter().zip(&program.input_strides).enumerate() {
        lowering.stored[param.index()] = Some(lowering.tensor(param, Place::Input(number), strides.clone()));
    }
    let mut copies = Vec::new();
    for (number, (&value, destination)) in graph.body.results.iter().zip(&program.destinations).enumerate() {
        if let Destination::Fresh { strides } = destination {
            let buffer = lowering.tensor(value, Place::Result(number), strides.clone());
            if graph.producer(value).is_none() || *lowering.results.entry(value).or_insert(buffer) != buffer {
                copies.push((value, buffer));
            }
        }
    }
    for node in materialize::stored_nodes(graph) {
        lowering.node(node)?;
    }
    for (value, buffer) in copies {
        lowering.copy(value, buffer, |_| {});
    }
    lowering.overwrite_inputs(program);
    Ok((lowering.stages, lowering.tensors))
}

#[derive(Default)]
struct StageInProgress {
    axes: Vec<Axis>,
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
        let StageInProgress { axes, mut builder, origins, .. } = std::mem::take(&mut self.current);
        builder.body.sinks = sinks;
        let mut stage = Stage { axes, reduced, body: builder.body, origins };
        stage.resolve(self.axes);
        let is_laid_out = |tensor: &Tensor| tensor.strides.len() == tensor.shape.len();
        let known = stage.body.accesses().filter(|element| is_laid_out(&self.tensors[element.buffer]));
        let offsets: Vec<Size> = known.map(|element| self.tensors.address(element).offset).collect();
        stage.axes = self.axes.memory_order(&stage.axes, &offsets);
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

    fn node(&mut self, node: &Node) -> Result<()> {
        let graph = self.graph;
        let buffer = |&value| self.results.get(&value).copied().unwrap_or_else(|| self.temporary(value));
        let buffers: Vec<BufferId> = node.results.iter().map(buffer).collect();
        match &node.prim {
            Prim::If | Prim::While => {
                let message = format!("`{}` needs control flow over whole tensors", node.origin.operator);
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            Prim::Reduce { dims, identity } => self.reduce(node, dims, identity, &buffers),
            Prim::Concat { dim } => {
                let mut start = Size::ZERO;
                for &piece in &node.operands {
                    self.note(node);
                    self.copy(piece, buffers[0], |index| index[*dim] = &index[*dim] + &start);
                    start = start + &graph[piece].shape[*dim];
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
        Ok(())
    }

    /// Stores the value in the buffer, each element at the index that `displace` makes of its own.
    fn copy(&mut self, value: Value, buffer: BufferId, displace: impl Fn(&mut [Size])) {
        if let Some(mut index) = self.begin(&self.graph[value].shape) {
            let element = self.evaluate(value, &index);
            displace(&mut index);
            self.finish(vec![Sink::Store(Element { buffer, index }, element)], Vec::new());
        }
    }

    fn reduce(&mut self, node: &Node, dims: &[usize], identity: &[Literal], buffers: &[BufferId]) {
        let graph = self.graph;
        self.note(node);
        let at = |index: &[Size]| {
            buffers.iter().map(|&buffer| Element { buffer, index: index.to_vec() }).collect::<Vec<_>>()
        };
        if let Some(index) = self.begin(&graph[node.operands[0]].shape) {
            let inputs = node.operands.iter().map(|&operand| self.evaluate(operand, &index)).collect();
            let kept: Vec<Size> =
                (0..index.len()).filter(|dim| !dims.contains(dim)).map(|dim| index[dim].clone()).collect();
            let combine = combine(graph, &node.regions[0]);
            let reduction = Reduction {
                combine,
                identity: identity.to_vec(),
                inputs,
                outputs: at(&kept),
                accumulate: false,
            };
            self.finish(
                vec![Sink::Reduce(reduction)],
                dims.iter().filter_map(|&dim| index[dim].as_symbol()).collect(),
            );
        } else if let Some(index) = self.begin(&graph[node.results[0]].shape) {
            let fill = |(element, &literal)| {
                Sink::Store(element, self.current.builder.push(Expr::Constant(literal)))
            };
            let sinks = at(&index).into_iter().zip(identity).map(fill).collect();
            self.finish(sinks, Vec::new());
        }
    }

    /// Copies new contents over the inputs, each as soon as the old ones are dead and every check has passed.
    /// Where the new contents are computed element by element from the old, fusion makes this an update in place.
    fn overwrite_inputs(&mut self, program: &Program) {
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
        let first_update = self.stages.len();
        for (value, input) in updates {
            self.copy(value, input, |_| {});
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

    fn note(&mut self, node: &Node) {
        if !self.current.origins.iter().any(|origin| Arc::ptr_eq(origin, &node.origin)) {
            self.current.origins.push(node.origin.clone());
        }
    }

    fn evaluate(&mut self, value: Value, index: &[Size]) -> Operand {
        if let Some(buffer) = self.stored[value.index()] {
            return self.current.builder.push(Expr::Load(Element { buffer, index: index.to_vec() }));
        }
        let key = (value, index.to_vec());
        if let Some(&known) = self.current.evaluated.get(&key) {
            return known;
        }
        let element = self.compute(value, index);
        self.current.evaluated.insert(key, element);
        element
    }

    fn compute(&mut self, value: Value, index: &[Size]) -> Operand {
        let graph = self.graph;
        let node = graph.producer(value).expect("parameters are stored");
        let source_shape = || &graph[node.operands[0]].shape;
        let source_index: Vec<Size> = match &node.prim {
            Prim::Constant(literal) => return self.current.builder.push(Expr::Constant(*literal)),
            Prim::SizeValue(size) => return self.current.builder.push(Expr::Index(size.clone(), DType::I64)),
            Prim::Iota { dim } => {
                return self.current.builder.push(Expr::Index(index[*dim].clone(), graph[value].dtype));
            }
            Prim::Elementwise(op) => {
                let operands = node.operands.iter().map(|&operand| self.evaluate(operand, index)).collect();
                self.note(node);
                let result = node.results.iter().position(|&result| result == value).expect("its own result");
                return Operand { result, ..self.current.builder.push(Expr::Apply(op.clone(), operands)) };
            }
            Prim::Broadcast => {
                let dims = source_shape().iter().zip(&graph[value].shape).zip(index);
                let mut repeats = |from: &Size, to| from != to && self.axes.guards.equal(from, 1);
                dims.map(|((from, to), own)| if repeats(from, to) { Size::ZERO } else { own.clone() })
                    .collect()
            }
            Prim::Reshape => self.axes.unreshape(index, &graph[value].shape, source_shape()),
            Prim::Transpose { permutation } => {
                let mut source = index.to_vec();
                permutation.iter().zip(index).for_each(|(&dim, own)| source[dim] = own.clone());
                source
            }
            Prim::Slice { starts, steps } => {
                index.iter().zip(starts).zip(steps).map(|((own, start), &step)| start + own * step).collect()
            }
            Prim::Strided { offset, strides } => {
                vec![offset + index.iter().zip(strides).map(|(own, stride)| own * stride).sum::<Size>()]
            }
            Prim::Gather { coordinates } => {
                self.note(node);
                let coordinate = |(coordinate, extent): (&Coordinate, &Size)| match *coordinate {
                    Coordinate::Dim(dim) => index[dim].clone(),
                    Coordinate::Operand(number) => self.data_index(node.operands[number], index, extent),
                };
                coordinates.iter().zip(source_shape()).map(coordinate).collect()
            }
            Prim::Concat { .. } | Prim::Reduce { .. } | Prim::Check(_) | Prim::If | Prim::While => {
                unreachable!("{:?} is always stored", node.prim)
            }
        };
        self.evaluate(node.operands[0], &source_index)
    }

    /// An element of `indices`, clamped below `extent`, as a symbol.
    fn data_index(&mut self, indices: Value, index: &[Size], extent: &Size) -> Size {
        let mut position = self.evaluate(indices, index);
        let builder = &mut self.current.builder;
        for (op, bound) in [(Binary::Max, Size::ZERO), (Binary::Min, extent - 1)] {
            let bound = builder.push(Expr::Index(bound, DType::I64));
            position = builder.push(Expr::Apply(Elementwise::Binary(op), vec![position, bound]));
        }
        let symbol = self.axes.add_opaque(extent.clone(), 0);
        builder.push(Expr::Bind(symbol, position));
        symbol.into()
    }
}

/// A reduction's region as a function of its own.
fn combine(graph: &Graph, region: &Region) -> Combine {
    if let (&[a, b], &[result]) = (&region.params[..], &region.results[..])
        && let Some(node) = graph.producer(result)
        && node.prim == Prim::Elementwise(Elementwise::Binary(Binary::Add))
        && (node.operands == [a, b] || node.operands == [b, a])
        && graph[result].dtype.is_float()
    {
        return Combine::FloatSum;
    }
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
