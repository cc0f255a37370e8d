//! Decompositions on their own, where no tracing refuses a bad call first. `tests/operators` compares with eager.

mod errors;
mod memory;
mod sizes;
mod values;

use primfuse_aten::{Argument, Call, Decomposed, Graph, Input, Refusal, decompose};
use primfuse_ir::evaluate::{self, Array};
use primfuse_ir::{DType, Guards, Literal, Result, Size, contiguous_strides};

/// `call!("aten.add.Tensor", Input(0), 1; alpha = 2)`.
macro_rules! call {
    ($operator:expr $(, $positional:expr)* $(; $($name:ident = $named:expr),*)?) => {
        primfuse_aten::Call {
            operator: $operator.into(),
            positional: vec![$($positional.into()),*],
            named: vec![$($((stringify!($name).into(), $named.into())),*)?],
            source: Some("model.py:7".into()),
        }
    };
}
pub(crate) use call;

fn sizes(sizes: &[i64]) -> Vec<Size> {
    sizes.iter().copied().map(Size::from).collect()
}

fn strided(dtype: DType, shape: &[i64], strides: &[i64]) -> Input {
    Input::Tensor { dtype, shape: sizes(shape), strides: sizes(strides) }
}

fn tensor(dtype: DType, shape: &[i64]) -> Input {
    Input::Tensor { dtype, shape: sizes(shape), strides: contiguous_strides(&sizes(shape)) }
}

fn floats(shape: &[i64]) -> Input {
    tensor(DType::F32, shape)
}

/// The outputs are the results of the calls with these numbers.
fn graph(calls: &[Call], outputs: &[usize]) -> Graph {
    Graph {
        calls: calls.to_vec(),
        outputs: outputs.iter().copied().map(Argument::Result).collect(),
        ..Graph::default()
    }
}

fn attempt(inputs: &[Input], calls: &[Call], outputs: &[usize]) -> Result<Decomposed, Refusal> {
    decompose(&graph(calls, outputs), inputs, Guards::default())
}

/// The program's results, for parameters with these elements and symbols with these values.
fn run(decomposed: &Decomposed, symbols: &[i64], parameters: &[&[f64]]) -> Result<Vec<Vec<f64>>> {
    let graph = &decomposed.program.graph;
    let arrays = graph.body.params.iter().zip(parameters).map(|(&param, elements)| Array {
        dtype: graph[param].dtype,
        shape: graph[param].shape.iter().map(|extent| extent.evaluate(symbols) as usize).collect(),
        elements: elements.iter().map(|&element| Literal::from_f64(graph[param].dtype, element)).collect(),
    });
    let results = evaluate::graph(graph, symbols, &arrays.collect::<Vec<_>>())?;
    Ok(results.iter().map(|array| array.elements.iter().map(|element| element.to_f64()).collect()).collect())
}
