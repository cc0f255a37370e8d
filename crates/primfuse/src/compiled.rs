//! One plan of a graph: the way from ATen calls to machine code, for all shapes that its guards allow.

use std::sync::Arc;

use primfuse_aten::{Base, Decomposed, Graph, Input, Output, Refusal, Site, decompose};
use primfuse_cpu::{Executable, Isa};
use primfuse_ir::{Destination, Extents, Size, TensorType};

use crate::folds::{Folded, Folds};
use crate::function::{Tracing, whole_graph};
use crate::pattern::Pattern;

pub(crate) struct Compiled {
    pattern: Pattern,
    pub inputs_overlap: bool,
    pub executable: Executable,
    /// The program's parameters, without the seed.
    pub parameters: Vec<Parameter>,
    pub takes_seed: bool,
    /// The parameters after the seed.
    pub folded: Vec<Arc<Folded>>,
    pub extents: Extents,
    pub measures: Option<Site>,
    /// With their strides, unless they overwrite an input.
    pub results: Vec<(TensorType, Option<Vec<Size>>)>,
    pub outputs: Vec<Output>,
}

pub(crate) struct Parameter {
    /// Its number among the graph's inputs.
    pub input: usize,
    pub written: bool,
    /// Whether an output is this input or a view of it, or the graph is yet to run on it.
    pub is_needed_later: bool,
}

impl Compiled {
    /// Compiles for the arguments whose metadata is `key`, and gives their values of the symbols too.
    pub fn new(
        graph: &Graph,
        tracing: &Tracing,
        folds: Option<&Folds>,
        key: &[i64],
        inputs_overlap: bool,
    ) -> Result<(Self, Vec<i64>), Refusal> {
        let (pattern, guards) = Pattern::generalize(key, &tracing.dynamic);
        let symbols = guards.hints().to_vec();
        let inputs = pattern.inputs(key);
        let mut decomposed = decompose(graph, &inputs, guards)?;
        decomposed.program.inputs_overlap = inputs_overlap;
        if decomposed.measures.is_none() {
            free_private_layouts(&mut decomposed, &tracing.private_outputs);
        }

        let Decomposed { program, takes_seed, measures, outputs } = decomposed;
        let extents = Extents::of(&program.graph, &symbols).map_err(whole_graph)?;
        let (mut program, folded) = match folds {
            Some(folds) => folds.freeze(&program).map_err(whole_graph)?,
            None => (program, Vec::new()),
        };
        let declared =
            program.graph.body.results.iter().zip(&program.destinations).map(|(&result, destination)| {
                let strides = if let Destination::Fresh { strides } = destination {
                    Some(strides.clone())
                } else {
                    None
                };
                (program.graph[result].clone(), strides)
            });
        let mut results: Vec<_> = declared.collect();
        program.skip_final_reshapes();
        let executable =
            Isa::chosen().and_then(|isa| Executable::compile(&program, isa)).map_err(whole_graph)?;
        let parameters =
            (0..inputs.len()).filter(|&input| !matches!(inputs[input], Input::Int(_) | Input::Measured(..)));
        let parameters = parameters.enumerate().map(|(number, input)| Parameter {
            input,
            written: program.destinations.contains(&Destination::Input(number)),
            is_needed_later: measures.is_some()
                || outputs.iter().any(|output| base(output) == Some(Base::Input(input))),
        });
        let parameters = parameters.collect();
        for (number, strides) in executable.plan().result_strides() {
            results[number].1.get_or_insert_with(|| strides.to_vec());
        }
        Ok((
            Self {
                pattern,
                inputs_overlap,
                executable,
                parameters,
                takes_seed,
                folded,
                extents,
                measures,
                results,
                outputs,
            },
            symbols,
        ))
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

/// Lets the back end choose the layout of the results that only private outputs use. A result that has views
/// keeps its layout, since their strides describe it.
fn free_private_layouts(decomposed: &mut Decomposed, private: &[bool]) {
    let Decomposed { program, outputs, .. } = decomposed;
    let mut is_free = vec![None; program.destinations.len()];
    for (number, output) in outputs.iter().enumerate() {
        if let Some(Base::Result(result)) = base(output) {
            *is_free[result].get_or_insert(true) &=
                matches!(output, Output::Whole(_)) && private.get(number) == Some(&true);
        }
    }
    for (destination, _) in
        program.destinations.iter_mut().zip(is_free).filter(|(_, free)| *free == Some(true))
    {
        *destination = Destination::AnyOrder;
    }
}
