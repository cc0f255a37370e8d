//! One plan of a graph: the way from ATen calls to machine code, for all shapes that its guards allow.

use primfuse_aten::{Base, Decomposed, Graph, Input, Output, Refusal, decompose};
use primfuse_cpu::{Executable, Isa};
use primfuse_ir::{Destination, Size, TensorType};

use crate::Tracing;
use crate::function::whole_graph;
use crate::pattern::Pattern;

pub(crate) struct Compiled {
    pattern: Pattern,
    pub inputs_overlap: bool,
    pub executable: Executable,
    /// The program's parameters, without the seed.
    pub parameters: Vec<Parameter>,
    pub takes_seed: bool,
    pub results: Vec<(TensorType, Destination)>,
    pub outputs: Vec<Output>,
}

pub(crate) struct Parameter {
    /// Its number among the graph's inputs.
    pub input: usize,
    pub written: bool,
    /// Whether an output is this input or a view of it.
    pub returned: bool,
}

impl Compiled {
    /// Compiles for the arguments whose metadata is `key`, and gives their values of the symbols too.
    pub fn new(
        graph: &Graph,
        tracing: &Tracing,
        key: &[i64],
        inputs_overlap: bool,
    ) -> Result<(Self, Vec<i64>), Refusal> {
        let (pattern, guards) = Pattern::generalize(key, &tracing.dynamic);
        let symbols = guards.hints().to_vec();
        let inputs = pattern.inputs(key);
        let mut decomposed = decompose(graph, &inputs, guards)?;
        decomposed.program.inputs_overlap = inputs_overlap;
        follow_traced_orders(&mut decomposed, &tracing.output_orders);

        let Decomposed { program, takes_seed, outputs } = decomposed;
        let executable = Executable::compile(&program, Isa::best()).map_err(whole_graph)?;
        let parameters = (0..inputs.len()).filter(|&input| !matches!(inputs[input], Input::Int(_)));
        let parameters = parameters.enumerate().map(|(number, input)| Parameter {
            input,
            written: program.destinations.contains(&Destination::Input(number)),
            returned: outputs.iter().any(|output| base(output) == Some(Base::Input(input))),
        });
        let parameters = parameters.collect();
        let types = program.graph.body.results.iter().map(|&result| program.graph[result].clone());
        let results = types.zip(program.destinations).collect();
        Ok((Self { pattern, inputs_overlap, executable, parameters, takes_seed, results, outputs }, symbols))
    }

    /// The values of the symbols, if this plan serves arguments with this metadata.
    pub fn bind(&self, key: &[i64], inputs_overlap: bool) -> Option<Vec<i64>> {
        let symbols = (self.inputs_overlap == inputs_overlap).then(|| self.pattern.bind(key))??;
        self.executable.plan().guards.hold(&symbols).then_some(symbols)
    }
}

fn base(output: &Output) -> Option<Base> {
    match output {
        Output::Whole(base) | Output::View { base, .. } => Some(*base),
        Output::None | Output::Int(_) | Output::Number(_) => None,
    }
}

/// Lays out fresh outputs as the tracer assumed, where eager's rules on the real inputs gave another order.
/// A result that has views keeps its layout, since their strides describe it.
fn follow_traced_orders(decomposed: &mut Decomposed, orders: &[Option<Vec<usize>>]) {
    let Decomposed { program, outputs, .. } = decomposed;
    for (output, order) in outputs.iter().zip(orders) {
        let (&Output::Whole(Base::Result(result)), Some(order)) = (output, order) else { continue };
        let Destination::Fresh { strides } = &mut program.destinations[result] else { continue };
        let shape = &program.graph[program.graph.body.results[result]].shape;
        if order.len() != shape.len() {
            continue;
        }
        let mut traced = strides.clone();
        let mut extent = Size::ONE;
        for &dim in order.iter().rev().filter(|&&dim| shape[dim] != Size::ONE) {
            traced[dim] = extent.clone();
            extent = extent * &shape[dim];
        }
        let hint = |size| program.guards.hint(size);
        let differs = traced.iter().map(hint).ne(strides.iter().map(hint)) && hint(&extent) > 0;
        let is_view = |other: &Output| other != output && base(other) == base(output);
        if differs && !outputs.iter().any(is_view) {
            *strides = traced;
        }
    }
}
