//! Graphs of tensors. Each result element is found from its coordinates.

use std::rc::Rc;

use super::{element, scalar::ScalarEvaluator, special::accurate_sum};
use crate::{
    Binary, Coordinate, DType, Elementwise, Error, ErrorKind, Graph, Literal, Node, Prim, Region, Result,
    Size, Value,
};

/// A tensor's contents, in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub elements: Vec<Literal>,
}

impl Array {
    /// Calls `element_at` with the coordinates of each element, in row-major order.
    pub fn from_fn(dtype: DType, shape: &[usize], mut element_at: impl FnMut(&[usize]) -> Literal) -> Self {
        let mut at = vec![0; shape.len()];
        let elements = (0..shape.iter().product()).map(|_| {
            let element = element_at(&at);
            for (coordinate, &extent) in at.iter_mut().zip(shape).rev() {
                *coordinate = (*coordinate + 1) % extent;
                if *coordinate != 0 {
                    break;
                }
            }
            element
        });
        Self { dtype, shape: shape.to_vec(), elements: elements.collect() }
    }

    /// Where the element lies whose coordinate in each dim is `coordinate(dim)`.
    fn position(&self, coordinate: impl Fn(usize) -> usize) -> usize {
        let mut position = 0;
        for (dim, &extent) in self.shape.iter().enumerate() {
            let coordinate = coordinate(dim);
            assert!(coordinate < extent, "{coordinate} is outside dim {dim} of {:?}", self.shape);
            position = position * extent + coordinate;
        }
        position
    }

    fn get(&self, coordinate: impl Fn(usize) -> usize) -> Literal {
        self.elements[self.position(coordinate)]
    }

    /// Puts each update, in order, where `coordinate(its own coordinates, dim)` says.
    fn update(
        &mut self,
        updates: &Array,
        combine: Option<Binary>,
        coordinate: impl Fn(&[usize], usize) -> usize,
    ) {
        Array::from_fn(self.dtype, &updates.shape, |at| {
            let (position, new) = (self.position(|dim| coordinate(at, dim)), updates.get(|dim| at[dim]));
            let old = self.elements[position];
            self.elements[position] =
                combine.map_or(new, |op| element(&Elementwise::Binary(op), &[old, new], 0));
            new
        });
    }

    fn volume(&self, dims: &[usize]) -> usize {
        dims.iter().map(|&dim| self.shape[dim]).product()
    }

    /// With the folded dims last, each result element comes from one row.
    fn with_last(&self, dims: &[usize]) -> Array {
        let kept = (0..self.shape.len()).filter(|dim| !dims.contains(dim));
        self.transpose(&kept.chain(dims.iter().copied()).collect::<Vec<_>>())
    }

    fn transpose(&self, permutation: &[usize]) -> Array {
        let shape: Vec<usize> = permutation.iter().map(|&dim| self.shape[dim]).collect();
        let mut inverse: Vec<usize> = (0..shape.len()).collect();
        inverse.sort_by_key(|&dim| permutation[dim]);
        Array::from_fn(self.dtype, &shape, |at| self.get(|dim| at[inverse[dim]]))
    }

    fn is_all_true(&self) -> bool {
        self.elements.iter().all(|element| element.bits() != 0)
    }
}

/// The graph's results, or the error of the first check that fails.
///
/// `symbols` holds the value of each symbol by its number, and satisfies the guards of the graph's trace.
pub fn graph(graph: &Graph, symbols: &[i64], args: &[Array]) -> Result<Vec<Array>> {
    let mut evaluator = Evaluator { graph, symbols, values: vec![None; graph.value_count()] };
    let given: Vec<_> = args.iter().map(|arg| (arg.dtype, arg.shape.clone())).collect();
    let expected: Vec<_> =
        graph.body.params.iter().map(|&param| (graph[param].dtype, evaluator.shape(param))).collect();
    if given != expected {
        return Err(Error::new(ErrorKind::Value, format!("the graph takes {expected:?}, not {given:?}")));
    }
    for (number, Array { dtype, shape, elements }) in args.iter().enumerate() {
        if elements.len() != shape.iter().product() || elements.iter().any(|x| x.dtype() != *dtype) {
            let message = format!("the elements of argument {number} do not fill {dtype}{shape:?}");
            return Err(Error::new(ErrorKind::Value, message));
        }
    }
    let results = evaluator.region(&graph.body, args.iter().cloned().map(Rc::new).collect())?;
    drop(evaluator);
    Ok(results.into_iter().map(Rc::unwrap_or_clone).collect())
}

struct Evaluator<'a> {
    graph: &'a Graph,
    symbols: &'a [i64],
    values: Vec<Option<Rc<Array>>>,
}

impl Evaluator<'_> {
    fn sizes(&self, sizes: &[Size]) -> Vec<i64> {
        sizes.iter().map(|size| size.evaluate(self.symbols)).collect()
    }

    fn shape(&self, value: Value) -> Vec<usize> {
        self.sizes(&self.graph[value].shape).into_iter().map(|extent| extent as usize).collect()
    }

    fn read(&self, values: &[Value]) -> Vec<Rc<Array>> {
        let read = |value: &Value| self.values[value.index()].clone().expect("a value precedes its uses");
        values.iter().map(read).collect()
    }

    fn bind(&mut self, values: &[Value], arrays: Vec<Rc<Array>>) {
        for (value, array) in values.iter().zip(arrays) {
            self.values[value.index()] = Some(array);
        }
    }

    fn region(&mut self, region: &Region, args: Vec<Rc<Array>>) -> Result<Vec<Rc<Array>>> {
        self.bind(&region.params, args);
        for node in self.graph.nodes_of(region) {
            let results = self.node(node)?;
            self.bind(&node.results, results);
        }
        Ok(self.read(&region.results))
    }

    fn node(&mut self, node: &Node) -> Result<Vec<Rc<Array>>> {
        let operands = self.read(&node.operands);
        let fill = |element_at: &mut dyn FnMut(&[usize]) -> Literal| {
            let result = node.results[0];
            vec![Array::from_fn(self.graph[result].dtype, &self.shape(result), element_at)]
        };
        let results = match &node.prim {
            Prim::Constant(literal) => fill(&mut |_| *literal),
            Prim::SizeValue(size) => {
                fill(&mut |_| Literal::from_i64(DType::I64, size.evaluate(self.symbols)))
            }
            Prim::Iota { dim } => {
                fill(&mut |at| Literal::from_i64(self.graph[node.results[0]].dtype, at[*dim] as i64))
            }
            Prim::Elementwise(op) => self.elementwise(node, op, &operands),
            Prim::Broadcast => fill(&mut |at| operands[0].get(|dim| at[dim] % operands[0].shape[dim])),
            Prim::Reshape => vec![Array { shape: self.shape(node.results[0]), ..Array::clone(&operands[0]) }],
            Prim::Transpose { permutation } => vec![operands[0].transpose(permutation)],
            Prim::Slice { starts, steps } => {
                let starts = self.sizes(starts);
                fill(&mut |at| operands[0].get(|dim| (starts[dim] + at[dim] as i64 * steps[dim]) as usize))
            }
            Prim::Strided { offset, strides } => {
                let (offset, strides) = (offset.evaluate(self.symbols), self.sizes(strides));
                fill(&mut |at| {
                    let distance: i64 = at.iter().zip(&strides).map(|(&i, stride)| i as i64 * stride).sum();
                    operands[0].elements[(offset + distance) as usize]
                })
            }
            Prim::Concat { dim } => fill(&mut |at| concatenated(&operands, *dim, at)),
            Prim::Windows(windows) => fill(&mut |at| {
                let (positions, within) = at.split_at(operands[0].shape.len());
                operands[0].get(|dim| {
                    match windows.iter().zip(within).find(|(window, _)| window.dim == dim) {
                        Some((window, within)) => {
                            positions[dim] * window.step as usize + within * window.dilation as usize
                        }
                        None => positions[dim],
                    }
                })
            }),
            Prim::Pad { starts, fill: literal } => {
                let starts = self.sizes(starts);
                let mut padded = fill(&mut |_| *literal);
                padded[0].update(&operands[0], None, |at, dim| starts[dim] as usize + at[dim]);
                padded
            }
            Prim::UpdateSlice { starts, steps } => {
                let (starts, mut base) = (self.sizes(starts), Array::clone(&operands[0]));
                base.update(&operands[1], None, |at, dim| {
                    (starts[dim] + at[dim] as i64 * steps[dim]) as usize
                });
                vec![base]
            }
            Prim::Gather { coordinates } => fill(&mut |at| {
                operands[0].get(|dim| locate(coordinates[dim], operands[0].shape[dim], &operands[1..], at))
            }),
            Prim::Scatter { coordinates, combine } => {
                let mut base = Array::clone(&operands[0]);
                base.update(&operands[1], *combine, |at, dim| {
                    locate(coordinates[dim], operands[0].shape[dim], &operands[2..], at)
                });
                vec![base]
            }
            Prim::Dot { dims } => {
                let ([a, b], length) =
                    ([0, 1].map(|n| operands[n].with_last(dims)), operands[0].volume(dims));
                let mut starts = (0..).map(|row| row * length);
                fill(&mut |_| {
                    let row = starts.next().map_or(0..0, |start| start..start + length);
                    Literal::from_f64(
                        a.dtype,
                        accurate_sum(row.map(|at| a.elements[at].to_f64() * b.elements[at].to_f64())) + 0.0,
                    )
                })
            }
            Prim::Sort { start } => {
                let (start, last) = (start.evaluate(self.symbols) as usize, operands[0].shape.len() - 1);
                let mut order: Vec<usize> = Vec::new();
                fill(&mut |at| {
                    if at[last] == 0 {
                        order = (0..operands[0].shape[last]).collect();
                        order.sort_by_key(|&own| {
                            operands[0].get(|dim| if dim == last { own } else { at[dim] }).to_i64()
                        });
                    }
                    Literal::from_i64(DType::I64, order[start + at[last]] as i64)
                })
            }
            Prim::Scan { dim, identity } => self.scan(node, *dim, identity, &operands),
            Prim::Reduce { dims, identity } => self.reduce(node, dims, identity, &operands),
            Prim::Check(_) if operands[0].is_all_true() => Vec::new(),
            Prim::Check(error) => return Err(Error::clone(error)),
            Prim::If => {
                return self.region(&node.regions[usize::from(!operands[0].is_all_true())], Vec::new());
            }
            Prim::While => {
                let mut state = operands;
                while self.region(&node.regions[0], state.clone())?[0].is_all_true() {
                    state = self.region(&node.regions[1], state)?;
                }
                return Ok(state);
            }
        };
        Ok(results.into_iter().map(Rc::new).collect())
    }

    fn elementwise(&self, node: &Node, op: &Elementwise, operands: &[Rc<Array>]) -> Vec<Array> {
        let mut args = Vec::new();
        let results = node.results.iter().enumerate().map(|(number, &result)| {
            let elements = (0..operands[0].elements.len()).map(|position| {
                args.clear();
                args.extend(operands.iter().map(|operand| operand.elements[position]));
                element(op, &args, number)
            });
            Array { dtype: self.graph[result].dtype, shape: self.shape(result), elements: elements.collect() }
        });
        results.collect()
    }

    fn reduce(
        &self,
        node: &Node,
        dims: &[usize],
        identity: &[Literal],
        operands: &[Rc<Array>],
    ) -> Vec<Array> {
        let (combine, shape) = (&node.regions[0], self.shape(node.results[0]));
        let length = operands[0].volume(dims);
        let operands: Vec<Array> = operands.iter().map(|operand| operand.with_last(dims)).collect();

        let empty = |x: &Literal| Array { dtype: x.dtype(), shape: shape.clone(), elements: Vec::new() };
        let mut results: Vec<Array> = identity.iter().map(empty).collect();
        let mut evaluator = ScalarEvaluator::new(self.graph);
        for row in 0..shape.iter().product() {
            let rows: Vec<&[Literal]> =
                operands.iter().map(|x| &x.elements[row * length..][..length]).collect();
            let folded = if self.is_float_sum(combine) {
                let sum = accurate_sum(identity.iter().chain(rows[0]).map(|term| term.to_f64()));
                vec![Literal::from_f64(identity[0].dtype(), sum)]
            } else {
                fold_pairwise(&rows, identity, &mut |args| evaluator.region(combine, args))
            };
            for (result, element) in results.iter_mut().zip(folded) {
                result.elements.push(element);
            }
        }
        results
    }

    fn scan(&self, node: &Node, dim: usize, identity: &[Literal], operands: &[Rc<Array>]) -> Vec<Array> {
        let mut results: Vec<Array> = operands.iter().map(|operand| Array::clone(operand)).collect();
        let mut evaluator = ScalarEvaluator::new(self.graph);
        let stride: usize = operands[0].shape[dim + 1..].iter().product();
        for at in 0..operands[0].elements.len() {
            let is_first = (at / stride).is_multiple_of(operands[0].shape[dim]);
            let before = |(result, &identity): (&Array, _)| {
                if is_first { identity } else { result.elements[at - stride] }
            };
            let args: Vec<Literal> = results
                .iter()
                .zip(identity)
                .map(before)
                .chain(operands.iter().map(|x| x.elements[at]))
                .collect();
            for (result, total) in results.iter_mut().zip(evaluator.region(&node.regions[0], &args)) {
                result.elements[at] = total;
            }
        }
        results
    }

    fn is_float_sum(&self, combine: &Region) -> bool {
        let [sum] = combine.results[..] else { return false };
        self.graph[sum].dtype.is_float()
            && self.graph.producer(sum).is_some_and(|node| {
                node.prim == Prim::Elementwise(Elementwise::Binary(Binary::Add))
                    && node.operands == combine.params
            })
    }
}

/// Folds as a balanced tree, which keeps rounding errors small. The identity joins in at the first leaf.
fn fold_pairwise(
    rows: &[&[Literal]],
    identity: &[Literal],
    combine: &mut dyn FnMut(&[Literal]) -> Vec<Literal>,
) -> Vec<Literal> {
    let mut level = identity.to_vec();
    level.extend((0..rows[0].len()).flat_map(|position| rows.iter().map(move |row| row[position])));
    while level.len() > identity.len() {
        let pairs = level.chunks_exact(2 * identity.len());
        let unpaired = pairs.remainder().iter().copied();
        level = pairs.flat_map(&mut *combine).chain(unpaired).collect();
    }
    level
}

fn concatenated(pieces: &[Rc<Array>], along: usize, at: &[usize]) -> Literal {
    let (mut piece, mut within) = (0, at[along]);
    while within >= pieces[piece].shape[along] {
        within -= pieces[piece].shape[along];
        piece += 1;
    }
    pieces[piece].get(|dim| if dim == along { within } else { at[dim] })
}

fn locate(coordinate: Coordinate, extent: usize, indices: &[Rc<Array>], at: &[usize]) -> usize {
    match coordinate {
        Coordinate::Dim(own) => at[own],
        Coordinate::Operand(number) => {
            indices[number - 1].get(|own| at[own]).to_i64().clamp(0, extent as i64 - 1) as usize
        }
    }
}
