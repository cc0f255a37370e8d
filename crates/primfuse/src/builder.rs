//! Makes a program from calls of ATen's operators.

use std::cell::RefCell;
use std::ops::Deref;

use primfuse_aten::{Argument, Aten, Node, written_inputs};
use primfuse_ir::{DType, Result};
use primfuse_pt2::{Branch, Dim, Key, Kind, Port, Signature, Tree};

use crate::weights::Weights;
use crate::{Program, Tensor};

/// Builds a [`Program`] from the operators of [`Aten`], whose methods it has.
///
/// ```
/// use primfuse::{Builder, DType, Tensor, View};
///
/// let graph = Builder::new();
/// let x = graph.input("x", DType::F32, ["rows".into(), 4.into()]);
/// let gain = graph.weight(Tensor::new(vec![1.0f32, 2.0, 3.0, 4.0], &[4])?);
/// let normal = graph.layer_norm(x, &[4], Some(gain), None, 1e-5, false);
/// let shares = graph.softmax(graph.mul(normal, 0.5), -1, None);
/// let program = graph.finish([("shares", shares)])?;
///
/// let outputs = program.run([View::new(&[7.0f32; 12], &[3, 4])?])?;
/// assert_eq!(outputs.tensor("shares")?.as_slice::<f32>()?, [0.25; 12]);
/// # Ok::<(), primfuse::Error>(())
/// ```
#[derive(Default)]
pub struct Builder {
    aten: Aten,
    /// As they were declared.
    inputs: RefCell<Vec<Declared>>,
}

enum Declared {
    Input(Port),
    Weight(Tensor),
}

impl Deref for Builder {
    type Target = Aten;
    fn deref(&self) -> &Aten {
        &self.aten
    }
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    fn declare(&self, declared: Declared) -> Node {
        let mut inputs = self.inputs.borrow_mut();
        inputs.push(declared);
        Node::input(inputs.len() - 1)
    }

    /// A tensor that each call passes. A dim is a number, or a name if its size may vary.
    pub fn input(&self, name: &str, dtype: DType, shape: impl IntoIterator<Item = Dim>) -> Node {
        self.declare(Declared::Input(Port {
            name: name.into(),
            kind: Kind::Tensor { dtype, shape: Vec::from_iter(shape) },
        }))
    }

    /// A tensor that the program owns. If a call writes to it, the next one sees that.
    pub fn weight(&self, tensor: Tensor) -> Node {
        self.declare(Declared::Weight(tensor))
    }

    /// The program that gives these tensors, by name.
    #[track_caller]
    pub fn finish<'n>(self, outputs: impl IntoIterator<Item = (&'n str, Node)>) -> Result<Program> {
        let (mut ports, mut results) = (Vec::new(), Vec::new());
        for (name, node) in outputs {
            ports.push(Port { name: name.into(), kind: Kind::Computed });
            results.push(self.aten.clone(node, Some("contiguous_format")).into());
        }
        let (mut graph, declared) = (self.aten.into_graph(), self.inputs.into_inner());
        graph.outputs = results;
        // A program takes its weights first.
        let mut order: Vec<usize> = (0..declared.len()).collect();
        order.sort_by_key(|&number| matches!(declared[number], Declared::Input(_)));
        for call in &mut graph.calls {
            call.positional.iter_mut().for_each(|argument| renumber(argument, &order));
        }
        let written = written_inputs(&graph);
        let (mut weights, mut inputs) = (Weights::default(), Vec::new());
        for (number, own) in declared.into_iter().enumerate() {
            match own {
                Declared::Input(port) => inputs.push(port),
                Declared::Weight(tensor) => {
                    let is_state = written.contains(&weights.tensors.len());
                    weights.push(format!("weight {number}"), tensor, is_state);
                }
            }
        }
        let flat = |ports: &[Port]| {
            Tree::Node(
                Branch::Dict,
                ports.iter().map(|port| (Key::Name(port.name.clone()), Tree::Leaf)).collect(),
            )
        };
        let (arguments, results) = (flat(&inputs), flat(&ports));
        Program::new(
            graph,
            &written,
            weights,
            Signature {
                positional: inputs.len(),
                inputs,
                outputs: ports,
                arguments,
                results,
                constraints: Vec::new(),
            },
        )
    }
}

fn renumber(argument: &mut Argument, order: &[usize]) {
    match argument {
        Argument::Input(number) => *number = order.iter().position(|own| own == number).unwrap_or(usize::MAX),
        Argument::List(list) => list.iter_mut().for_each(|own| renumber(own, order)),
        _ => {}
    }
}
