//! Builds a graph by running ordinary Rust code on [`Value`]s.
//!
//! The graph under construction belongs to the thread, so that a value is a plain `Copy` handle and a
//! decomposition reads like its formula. Equal nodes are shared. A node that breaks its primitive's rule is
//! a bug in the caller, which has to check its user's arguments first, and so it panics.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    DType, Error, Formula, Graph, Guards, Literal, Node, NodeId, Origin, Prim, Region, Size, TensorType,
    Value, typing,
};

/// A node's signature, operands and result types.
type NodeKey = (Vec<Prim>, Vec<Value>, Vec<TensorType>);

#[derive(Default)]
struct Scope {
    region: Region,
    known: FxHashMap<NodeKey, NodeId>,
}

#[derive(Default)]
struct Tracer {
    graph: Graph,
    guards: Guards,
    innermost: Scope,
    late_params: Vec<Value>,
}

thread_local! {
    static TRACER: RefCell<Option<Tracer>> = const { RefCell::new(None) };
}

fn with_tracer<T>(action: impl FnOnce(&mut Tracer) -> T) -> T {
    TRACER.with_borrow_mut(|tracer| action(tracer.as_mut().expect("values are only usable inside `trace`")))
}

/// Puts the enclosing trace back, also after a panic.
struct Enclosing(Option<Tracer>);

impl Drop for Enclosing {
    fn drop(&mut self) {
        TRACER.set(self.0.take());
    }
}

/// Runs `build`, which declares parameters with [`param`] and returns the graph's results.
pub fn trace<E>(guards: Guards, build: impl FnOnce() -> Result<Vec<Value>, E>) -> Result<(Graph, Guards), E> {
    let _enclosing = Enclosing(TRACER.replace(Some(Tracer { guards, ..Tracer::default() })));
    let results = build()?;
    let Tracer { mut graph, guards, innermost, late_params, .. } = with_tracer(std::mem::take);
    graph.body = Region { results, ..innermost.region };
    graph.body.params.extend(late_params);
    Ok((graph, guards))
}

/// Traces a function of scalars.
pub fn scalar_function(params: &[DType], build: impl FnOnce(&[Value]) -> Vec<Value>) -> Graph {
    let Ok((graph, _)) = trace::<std::convert::Infallible>(Guards::default(), || {
        Ok(build(&params.iter().map(|&dtype| param(TensorType::scalar(dtype))).collect::<Vec<_>>()))
    });
    graph
}

/// Asks about sizes.
pub fn with_guards<T>(ask: impl FnOnce(&mut Guards) -> T) -> T {
    with_tracer(|tracer| ask(&mut tracer.guards))
}

/// Looks at what has been traced so far.
pub fn with_graph<T>(look: impl FnOnce(&Graph) -> T) -> T {
    with_tracer(|tracer| look(&tracer.graph))
}

/// Sets the origin of the nodes and guards that follow.
pub fn set_origin(origin: impl Into<Arc<Origin>>) {
    with_tracer(|tracer| tracer.guards.reason.origin = origin.into());
}

pub fn param(ty: TensorType) -> Value {
    with_tracer(|tracer| {
        let value = tracer.new_value(ty, None, false);
        tracer.innermost.region.params.push(value);
        value
    })
}

/// A parameter that has the same elements in every call.
pub fn constant_param(ty: TensorType) -> Value {
    let value = param(ty);
    with_tracer(|tracer| tracer.graph.constant[value.index()] = true);
    value
}

/// A parameter of the whole graph, which follows all others. It may be declared inside a region.
pub fn late_param(ty: TensorType) -> Value {
    with_tracer(|tracer| {
        let value = tracer.new_value(ty, None, false);
        tracer.late_params.push(value);
        value
    })
}

impl Tracer {
    /// What identifies a node beside its operands, if it has no regions or folds with a single primitive.
    fn signature(&self, prim: &Prim, regions: &[Region]) -> Option<Vec<Prim>> {
        match regions {
            [] => Some(vec![prim.clone()]),
            [Region { params, nodes, results }] if nodes.len() == 1 => {
                let only = &self.graph[nodes[0]];
                (only.operands == *params && only.results == *results)
                    .then(|| vec![prim.clone(), only.prim.clone()])
            }
            _ => None,
        }
    }

    fn new_value(&mut self, ty: TensorType, producer: Option<NodeId>, is_constant: bool) -> Value {
        self.graph.constant.push(is_constant && ty.shape.iter().all(|extent| extent.as_const().is_some()));
        self.graph.values.push((ty, producer));
        Value(self.graph.values.len() as u32 - 1)
    }
}

pub(crate) fn node(
    prim: Prim,
    operands: &[Value],
    regions: Vec<Region>,
    types: Vec<TensorType>,
) -> Vec<Value> {
    with_tracer(|tracer| {
        let key = tracer.signature(&prim, &regions).map(|prims| (prims, operands.to_vec(), types.clone()));
        if let Some(&known) = key.as_ref().and_then(|key| tracer.innermost.known.get(key)) {
            return tracer.graph[known].results.clone();
        }
        assert!(
            typing::verify(&tracer.graph, &mut tracer.guards, &prim, operands, &regions, &types),
            "`{}` made an ill-typed {prim:?} from {:?} to {types:?}",
            tracer.guards.reason.origin.operator,
            operands.iter().map(|&operand| &tracer.graph[operand]).collect::<Vec<_>>(),
        );
        let id = NodeId(tracer.graph.nodes.len() as u32);
        let is_constant = !matches!(prim, Prim::If | Prim::While)
            && operands.iter().all(|&operand| tracer.graph.is_constant(operand))
            && prim.sizes().iter().all(|size| size.as_const().is_some());
        let results: Vec<Value> =
            types.into_iter().map(|ty| tracer.new_value(ty, Some(id), is_constant)).collect();
        let origin = tracer.guards.reason.origin.clone();
        tracer.graph.nodes.push(Node {
            prim,
            operands: operands.to_vec(),
            results: results.clone(),
            regions,
            origin,
        });
        tracer.innermost.region.nodes.push(id);
        tracer.innermost.known.extend(key.map(|key| (key, id)));
        results
    })
}

pub(crate) fn single(prim: Prim, operands: &[Value], dtype: DType, shape: &[Size]) -> Value {
    node(prim, operands, Vec::new(), vec![TensorType { dtype, shape: shape.to_vec() }])[0]
}

pub(crate) fn region(params: &[TensorType], build: impl FnOnce(&[Value]) -> Vec<Value>) -> Region {
    let outer = with_tracer(|tracer| std::mem::take(&mut tracer.innermost));
    let results = build(&params.iter().cloned().map(param).collect::<Vec<_>>());
    Region { results, ..with_tracer(|tracer| std::mem::replace(&mut tracer.innermost, outer)).region }
}

fn types_of(values: &[Value]) -> Vec<TensorType> {
    values.iter().map(|value| value.ty()).collect()
}

pub fn constant(literal: Literal, shape: &[Size]) -> Value {
    single(Prim::Constant(literal), &[], literal.dtype(), shape)
}

pub fn size_value(size: &Size, shape: &[Size]) -> Value {
    match size.as_const() {
        Some(known) => constant(Literal::from_i64(DType::I64, known), shape),
        None => single(Prim::SizeValue(size.clone()), &[], DType::I64, shape),
    }
}

pub fn iota(dtype: DType, shape: &[Size], dim: usize) -> Value {
    single(Prim::Iota { dim }, &[], dtype, shape)
}

pub fn concat(pieces: &[Value], dim: usize) -> Value {
    if let [only] = pieces {
        return *only;
    }
    let TensorType { dtype, mut shape } = pieces[0].ty();
    shape[dim] = pieces.iter().map(|piece| piece.shape().swap_remove(dim)).sum();
    single(Prim::Concat { dim }, pieces, dtype, &shape)
}

/// The values in the least shape that their nodes show them all to be broadcast from, if that is smaller.
///
/// Computing there and broadcasting the result does less work, and keeps a mask as small as its sources.
pub(crate) fn unbroadcast(values: &[Value], needs: impl Fn(usize) -> bool) -> Option<Vec<Value>> {
    let (shape, sources) = with_graph(|graph| {
        let whole = &graph[*values.first()?].shape;
        let mut needed: Vec<bool> = (0..whole.len()).map(needs).collect();
        let mut sources = Vec::with_capacity(values.len());
        for &value in values {
            let node = graph.producer(value).filter(|_| graph[value].shape == *whole)?;
            match node.prim {
                Prim::Constant(_) | Prim::SizeValue(_) => {}
                Prim::Iota { dim } => needed[dim] = true,
                Prim::Broadcast => {
                    let source = &graph[node.operands[0]].shape;
                    (0..whole.len()).for_each(|dim| needed[dim] |= source[dim] != Size::ONE);
                }
                _ => return None,
            }
            sources.push((node.prim.clone(), node.operands.clone()));
        }
        let extent = |(extent, needed): (&Size, bool)| if needed { extent.clone() } else { Size::ONE };
        let shape: Vec<Size> = whole.iter().zip(needed).map(extent).collect();
        (shape != *whole).then_some((shape, sources))
    })?;
    let shrink = |(value, (prim, operands)): (&Value, (Prim, Vec<Value>))| match operands[..] {
        [source] => source.broadcast(&shape),
        _ => single(prim, &[], value.dtype(), &shape),
    };
    Some(values.iter().zip(sources).map(shrink).collect())
}

pub fn elementwise(op: crate::Elementwise, operands: &[Value]) -> Vec<Value> {
    let shape = operands[0].shape();
    if let Some(shrunk) = unbroadcast(operands, |_| false) {
        return elementwise(op, &shrunk).into_iter().map(|result| result.broadcast(&shape)).collect();
    }
    let dtypes: Vec<DType> = operands.iter().map(|operand| operand.dtype()).collect();
    let results = op.result_dtypes(&dtypes).unwrap_or_default();
    let types = results.into_iter().map(|dtype| TensorType { dtype, shape: shape.clone() }).collect();
    node(Prim::Elementwise(op), operands, Vec::new(), types)
}

/// The shape without these dims.
pub(crate) fn without(shape: &[Size], dims: &[usize]) -> Vec<Size> {
    (0..shape.len()).filter(|dim| !dims.contains(dim)).map(|dim| shape[dim].clone()).collect()
}

fn fold(
    prim: Prim,
    operands: &[Value],
    shape: &[Size],
    identity: &[Literal],
    combine: impl FnOnce(&[Value], &[Value]) -> Vec<Value>,
) -> Vec<Value> {
    let scalars: Vec<_> =
        identity.iter().chain(identity).map(|literal| TensorType::scalar(literal.dtype())).collect();
    let combine = region(&scalars, |params| combine(&params[..identity.len()], &params[identity.len()..]));
    let types =
        identity.iter().map(|literal| TensorType { dtype: literal.dtype(), shape: shape.to_vec() }).collect();
    node(prim, operands, vec![combine], types)
}

/// See [`Prim::Reduce`].
pub fn reduce(
    operands: &[Value],
    dims: &[usize],
    identity: &[Literal],
    combine: impl FnOnce(&[Value], &[Value]) -> Vec<Value>,
) -> Vec<Value> {
    let prim = Prim::Reduce { dims: dims.to_vec(), identity: identity.to_vec() };
    fold(prim, operands, &without(&operands[0].shape(), dims), identity, combine)
}

/// See [`Prim::Scan`].
pub fn scan(
    operands: &[Value],
    dim: usize,
    identity: &[Literal],
    combine: impl FnOnce(&[Value], &[Value]) -> Vec<Value>,
) -> Vec<Value> {
    fold(Prim::Scan { dim, identity: identity.to_vec() }, operands, &operands[0].shape(), identity, combine)
}

/// See [`Prim::Sort`].
pub fn sort(keys: Value, start: Size, count: Size) -> Value {
    let mut shape = keys.shape();
    shape.pop();
    shape.push(count);
    single(Prim::Sort { start }, &[keys], DType::I64, &shape)
}

/// Applies a [`Formula`] to the elements of tensors of one shape.
pub fn formula(
    name: &'static str,
    operands: &[Value],
    build: impl FnOnce(&[Value]) -> Vec<Value>,
) -> Vec<Value> {
    let dtypes: Vec<DType> = operands.iter().map(|operand| operand.dtype()).collect();
    elementwise(crate::Elementwise::Formula(Formula::new(name, &dtypes, build)), operands)
}

/// See [`Prim::Check`].
pub fn check(condition: Value, error: Error) {
    let numel = condition.ty().numel();
    let condition = match unbroadcast(&[condition], |_| false) {
        Some(shrunk) if !with_guards(|guards| guards.equal(numel, 0)) => shrunk[0],
        _ => condition,
    };
    node(Prim::Check(Arc::new(error)), &[condition], Vec::new(), Vec::new());
}

/// See [`Prim::If`].
pub fn branch(
    condition: Value,
    then: impl FnOnce() -> Vec<Value>,
    otherwise: impl FnOnce() -> Vec<Value>,
) -> Vec<Value> {
    let regions = vec![region(&[], |_| then()), region(&[], |_| otherwise())];
    let types = types_of(&regions[0].results);
    node(Prim::If, &[condition], regions, types)
}

/// See [`Prim::While`].
pub fn repeat_while(
    state: &[Value],
    condition: impl FnOnce(&[Value]) -> Value,
    step: impl FnOnce(&[Value]) -> Vec<Value>,
) -> Vec<Value> {
    let types = types_of(state);
    node(
        Prim::While,
        state,
        vec![region(&types, |state| vec![condition(state)]), region(&types, step)],
        types,
    )
}
