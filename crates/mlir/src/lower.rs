//! Walks a graph, and writes each primitive. Views and constants are written only if an operation needs them whole.

use primfuse_ir::{
    Binary, Coordinate, DType, Elementwise, Graph, Guards, Literal, Node, Prim, Region, Size, TensorType,
    Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::access::Access;
use crate::generic::Loops;
use crate::grouping::{self, Group, streamed};
use crate::scalar::Scalar;
use crate::syntax::tensor_type;
use crate::{Function, Tensor};

impl Function<'_> {
    /// Writes the graph in place, and gives its results. Its guards have to be asserted first.
    ///
    /// `argument` is asked for each parameter that is used, by its number.
    pub fn inline(
        &mut self,
        graph: &Graph,
        guards: &Guards,
        argument: &mut dyn FnMut(&mut Self, usize) -> Tensor,
    ) -> Vec<Tensor> {
        let mut lowering =
            Lowering { graph, guards, needed: grouping::needed(graph), tensors: FxHashMap::default() };
        for (number, param) in
            graph.body.params.iter().enumerate().filter(|own| lowering.needed.contains(own.1))
        {
            let tensor = argument(self, number);
            lowering.tensors.insert(*param, self.cast(&tensor, &graph[*param].shape));
        }
        lowering.region(self, &graph.body)
    }
}

pub(crate) struct Lowering<'g> {
    pub graph: &'g Graph,
    pub guards: &'g Guards,
    needed: FxHashSet<Value>,
    /// The values that are in scope.
    tensors: FxHashMap<Value, Tensor>,
}

/// Where the body of some loops gets an element from.
enum Element {
    Input(usize),
    Constant(Literal),
    Size(Size),
    Counter(Option<usize>, DType),
}

type Elements = Vec<(Value, Element)>;

pub(crate) fn is_empty(ty: &TensorType) -> bool {
    ty.shape.contains(&Size::ZERO)
}

impl Lowering<'_> {
    fn region(&mut self, out: &mut Function, region: &Region) -> Vec<Tensor> {
        for group in grouping::groups(self.graph, region, &self.needed) {
            let Node { prim, results, origin, .. } = group.root;
            let is_lazy =
                prim.is_view() || matches!(prim, Prim::Constant(_) | Prim::SizeValue(_) | Prim::Iota { .. });
            let is_control = matches!(prim, Prim::Check(_) | Prim::If | Prim::While);
            if is_control || !is_lazy && !is_empty(&self.graph[results[0]]) {
                out.locate(origin);
                let tensors = self.group(out, &group);
                self.tensors.extend(results.iter().copied().zip(tensors));
            }
        }
        let mut result = |&value: &Value| {
            self.graph.producer(value).into_iter().for_each(|node| out.locate(&node.origin));
            self.tensor(out, value)
        };
        region.results.iter().map(&mut result).collect()
    }

    /// The whole value, with the type that the graph gives it.
    pub fn tensor(&mut self, out: &mut Function, value: Value) -> Tensor {
        if let Some(known) = self.tensors.get(&value) {
            return known.clone();
        }
        let ty = &self.graph[value];
        let node = self.graph.producer(value).filter(|_| !is_empty(ty));
        let tensor =
            node.map_or_else(|| None, |node| Some(self.view(out, node, ty))).unwrap_or_else(|| out.empty(ty));
        self.tensors.insert(value, tensor.clone());
        tensor
    }

    fn view(&mut self, out: &mut Function, node: &Node, ty: &TensorType) -> Tensor {
        let mut source = || self.tensor(out, node.operands[0]);
        match &node.prim {
            Prim::Constant(literal) => out.filled(*literal, &ty.shape),
            Prim::Reshape => {
                let source = source();
                out.reshape(&source, &ty.shape)
            }
            Prim::Transpose { permutation } => {
                let source = source();
                out.transpose(&source, permutation)
            }
            Prim::Slice { starts, steps } => {
                let source = source();
                out.slice(&source, starts, steps, &ty.shape)
            }
            Prim::Strided { offset, strides } => {
                let source = source();
                out.pick(&source, &ty.shape, |out, at| {
                    vec![out.stepped(offset, at.iter().zip(strides.clone()))]
                })
            }
            _ => {
                let (mut loops, value) = (Loops::over(&ty.shape), node.results[0]);
                let (elements, empty) = (self.elements(out, &mut loops, &[], &[value]), out.empty(ty));
                out.generic(loops, &[empty], |out, inputs, _| compute(out, &elements, inputs, &[], &[value]))
                    .remove(0)
            }
        }
    }

    /// Adds the inputs that the loops need for computing the members, and then the values.
    fn elements(
        &mut self,
        out: &mut Function,
        loops: &mut Loops,
        members: &[&Node],
        values: &[Value],
    ) -> Elements {
        let mut known: FxHashSet<Value> = members.iter().flat_map(|node| node.results.clone()).collect();
        let used = members.iter().flat_map(|node| &node.operands).chain(values);
        used.filter(|&&value| known.insert(value))
            .map(|&value| (value, self.element(out, loops, value)))
            .collect()
    }

    fn element(&mut self, out: &mut Function, loops: &mut Loops, value: Value) -> Element {
        let (graph, whole) = (self.graph, Access::of(self.graph, value));
        let windowed =
            whole.clone().through_windows(graph, self.guards).filter(|own| own.is_map(graph, &loops.extents));
        let Access { source, index } = windowed.unwrap_or_else(|| whole.plainly(graph, self.guards));
        match graph.producer(source).map(|node| &node.prim) {
            Some(Prim::Constant(literal)) => Element::Constant(*literal),
            Some(Prim::SizeValue(size)) => Element::Size(size.clone()),
            Some(&Prim::Iota { dim })
                if index[dim].as_counter().is_some() || index[dim] == Default::default() =>
            {
                Element::Counter(index[dim].as_counter(), graph[source].dtype)
            }
            _ => {
                loops.inputs.push((self.tensor(out, source), index));
                Element::Input(loops.inputs.len() - 1)
            }
        }
    }

    /// Loops over the values, which have one shape. `finish` gets an element of each, and those of the outputs.
    pub fn each(
        &mut self,
        out: &mut Function,
        (members, values): (&[&Node], &[Value]),
        reduced: &[usize],
        outputs: &[Tensor],
        finish: impl FnOnce(&mut Function, Vec<Scalar>, &[Scalar]) -> Vec<Scalar>,
    ) -> Vec<Tensor> {
        let ty = &self.graph[values[0]];
        if is_empty(ty) {
            return outputs.to_vec();
        }
        let mut loops = Loops { reduced: reduced.to_vec(), ..Loops::over(&ty.shape) };
        let elements = self.elements(out, &mut loops, members, values);
        out.generic(loops, outputs, |out, inputs, totals| {
            let scalars = compute(out, &elements, inputs, members, values);
            finish(out, scalars, totals)
        })
    }

    fn group(&mut self, out: &mut Function, Group { root: node, members }: &Group) -> Vec<Tensor> {
        let (graph, body) = (self.graph, (&members[..], streamed(node)));
        let types = Vec::from_iter(node.results.iter().map(|&result| graph[result].clone()));
        let empties = |out: &mut Function| Vec::from_iter(types.iter().map(|ty| out.empty(ty)));
        let filled = Vec::from_iter(node.operands.iter().copied().filter(|&own| !is_empty(&graph[own])));
        match &node.prim {
            Prim::Elementwise(op) => {
                let outputs = empties(out);
                self.each(out, body, &[], &outputs, |out, elements, _| out.apply(op, &elements))
            }
            Prim::Reduce { dims, identity } => {
                let firsts = Vec::from_iter(identity.iter().map(|&own| out.filled(own, &types[0].shape)));
                self.each(out, body, dims, &firsts, |out, elements, totals| {
                    out.scalar_region(graph, &node.regions[0], &[totals, &elements].concat())
                })
            }
            Prim::Gather { coordinates } => {
                let (source, outputs) = (self.tensor(out, node.operands[0]), empties(out));
                self.each(out, body, &[], &outputs, |out, positions, _| {
                    let index = |(coordinate, extent): (&Coordinate, &Size)| match *coordinate {
                        Coordinate::Dim(own) => out.counter(own),
                        Coordinate::Operand(number) => out.clamped(&positions[number - 1], extent),
                    };
                    let indices = Vec::from_iter(coordinates.iter().zip(&source.ty.shape).map(index));
                    vec![out.extract(&source, &indices)]
                })
            }
            Prim::Check(error) => {
                let dims = Vec::from_iter(0..graph[node.operands[0]].shape.len());
                let first = out.filled(Literal::from_i64(DType::Bool, 1), &[]);
                let all = self.each(out, body, &dims, &[first], |out, elements, totals| {
                    out.apply(&Elementwise::Binary(Binary::And), &[totals, &elements].concat())
                });
                let holds = out.extract(&all[0], &[]);
                out.assert(&holds.name, &error.message);
                Vec::new()
            }
            Prim::Concat { dim } => {
                let pieces = Vec::from_iter(filled.iter().map(|&piece| self.tensor(out, piece)));
                vec![out.concat(&pieces, *dim, &types[0])]
            }
            Prim::Pad { fill, .. } if filled.is_empty() => vec![out.filled(*fill, &types[0].shape)],
            Prim::Pad { starts, fill } => {
                let inner = self.tensor(out, node.operands[0]);
                vec![out.pad(&inner, starts, *fill, &types[0])]
            }
            Prim::UpdateSlice { .. } | Prim::Scatter { .. } if is_empty(&graph[node.operands[1]]) => {
                vec![self.tensor(out, node.operands[0])]
            }
            Prim::UpdateSlice { starts, steps } => {
                let [whole, part] = [0, 1].map(|number| self.tensor(out, node.operands[number]));
                vec![out.update_slice(&whole, &part, starts, steps)]
            }
            Prim::Scatter { coordinates, combine } => vec![self.scatter(out, node, coordinates, *combine)],
            Prim::Scan { dim, identity } => self.scan(out, node, *dim, identity),
            Prim::Dot { dims } => vec![self.dot(out, node, dims)],
            Prim::Sort { start } => {
                let keys = self.tensor(out, node.operands[0]);
                vec![out.sort(&keys, start, &types[0].shape, self.guards)]
            }
            Prim::If | Prim::While => self.control(out, node, &types),
            Prim::Constant(_)
            | Prim::SizeValue(_)
            | Prim::Iota { .. }
            | Prim::Broadcast
            | Prim::Reshape
            | Prim::Transpose { .. }
            | Prim::Slice { .. }
            | Prim::Strided { .. }
            | Prim::Windows(_) => vec![self.tensor(out, node.results[0])],
        }
    }

    fn control(&mut self, out: &mut Function, node: &Node, types: &[TensorType]) -> Vec<Tensor> {
        let operands = Vec::from_iter(node.operands.iter().map(|&operand| self.tensor(out, operand)));
        let tensors =
            |names: Vec<String>| names.into_iter().zip(types.to_vec()).map(|(name, ty)| Tensor { name, ty });
        let mut fill = |out: &mut Function, number: usize, state: Vec<String>| {
            let (region, outer) = (&node.regions[number], self.tensors.clone());
            self.tensors.extend(region.params.iter().copied().zip(tensors(state)));
            let results = self.region(out, region);
            self.tensors = outer;
            match (&node.prim, number) {
                (Prim::While, 0) => vec![out.extract(&results[0], &[]).name],
                _ => results.into_iter().map(|result| result.name).collect(),
            }
        };
        let names = Vec::from_iter(types.iter().map(tensor_type));
        let results = if node.prim == Prim::If {
            let condition = out.extract(&operands[0], &[]);
            out.branch(&condition.name, &names, &mut fill)
        } else {
            out.repeat_while(&Vec::from_iter(operands.iter().map(Tensor::to_string)), &names, &mut fill)
        };
        tensors(results).collect()
    }
}

/// In the body of some loops, an element of each of the values.
fn compute(
    out: &mut Function,
    elements: &Elements,
    inputs: &[Scalar],
    members: &[&Node],
    values: &[Value],
) -> Vec<Scalar> {
    let scalar = |(value, element): &(Value, Element)| {
        let scalar = match element {
            Element::Input(number) => inputs[*number].clone(),
            Element::Constant(literal) => out.constant(*literal),
            Element::Size(size) => out.size_scalar(size),
            Element::Counter(None, dtype) => out.constant(Literal::from_i64(*dtype, 0)),
            Element::Counter(Some(own), dtype) => {
                let counter = out.counter(*own);
                out.integer_of(&counter, *dtype)
            }
        };
        (*value, scalar)
    };
    let mut known: FxHashMap<Value, Scalar> = elements.iter().map(scalar).collect();
    for node in members {
        let Prim::Elementwise(op) = &node.prim else { unreachable!("members are elementwise") };
        let operands = Vec::from_iter(node.operands.iter().map(|operand| known[operand].clone()));
        known.extend(node.results.iter().copied().zip(out.apply(op, &operands)));
    }
    values.iter().map(|value| known[value].clone()).collect()
}
