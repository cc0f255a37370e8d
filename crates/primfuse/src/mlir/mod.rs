//! A program as an MLIR function: which arguments it takes, and what it gives.

mod assumptions;
mod bounds;
mod constraints;
mod dims;

use primfuse_aten::{Base, Decomposed, Graph, Input, Output, call_that_shows_strides, decompose};
use primfuse_ir::{DType, Destination, Error, ErrorKind, Result, Size, TensorType, contiguous_strides};
use primfuse_mlir::{Function, Tensor};
use primfuse_pt2::Kind;

use self::assumptions::Symbols;
use crate::program::is_constant;
use crate::weights::Weight;
use crate::{Mlir, Program, catch_panic};

/// Where the MLIR function gets the weights from. Those that it changes are always arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MlirWeights {
    /// They are resources in the text.
    #[default]
    Embedded,
    /// Those of the `state_dict` follow the inputs. Other constants stay embedded.
    Arguments,
}

impl Program {
    /// The program as one function, `@main`, in MLIR's linalg on tensors.
    ///
    /// It takes the inputs, then any weights, and then a seed if it draws random numbers. It gives the outputs, and
    /// then the new contents of the arguments that the program writes to.
    ///
    /// ```
    /// use primfuse::{MlirWeights, Program};
    ///
    /// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples")).unwrap();
    /// let text = Program::load("classifier.pt2")?.to_mlir(MlirWeights::Embedded)?.to_string();
    /// assert!(text.contains("%features: tensor<?x4xf32>") && text.contains("linalg.matmul"));
    /// # Ok::<(), primfuse::Error>(())
    /// ```
    pub fn to_mlir(&self, weights: MlirWeights) -> Result<Mlir<'_>> {
        // No work on constants is done ahead here, so no decomposition may count on that.
        let graph = Graph { constant_inputs: Vec::new(), ..self.function.graph().clone() };
        if let Some((call, &input)) = call_that_shows_strides(&graph).zip(self.strided_examples.first()) {
            let message = format!(
                "the example of `{}` is not contiguous, and strides can change what {} does here. MLIR's tensors have \
                 none, so lower the program with a contiguous example",
                self.signature.inputs[input].name, call.operator
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        catch_panic(|| Export::new(self, &graph, weights).finish())?
    }
}

/// One of the graph's inputs that is not an integer.
struct Parameter<'a> {
    name: &'a str,
    ty: TensorType,
    /// An embedded weight is written when it is first used.
    tensor: Option<Tensor>,
    weight: Option<&'a Weight>,
}

struct Export<'a, 'g> {
    program: &'a Program,
    graph: &'g Graph,
    function: Function<'a>,
    symbols: Symbols,
    inputs: Vec<Input>,
    parameters: Vec<Parameter<'a>>,
    seed: Option<Tensor>,
}

fn contiguous(TensorType { dtype, shape }: TensorType) -> Input {
    Input::Tensor { dtype, strides: contiguous_strides(&shape), shape }
}

fn sizes(numbers: &[i64]) -> Vec<Size> {
    numbers.iter().map(|&number| number.into()).collect()
}

impl<'a, 'g> Export<'a, 'g> {
    fn new(program: &'a Program, graph: &'g Graph, choice: MlirWeights) -> Self {
        let (signature, weights, mut function) =
            (&*program.signature, &program.shared.weights.tensors, Function::default());
        let stored = |Weight { layout, .. }: &Weight| Input::Tensor {
            dtype: layout.dtype,
            shape: sizes(&layout.shape),
            strides: sizes(&layout.strides),
        };
        let mut inputs = Vec::from_iter(weights.iter().map(stored));
        let (symbols, given) = dims::declare(signature, graph, &inputs, &mut function);
        let mut parameters = Vec::new();
        for weight in weights {
            let ty = TensorType { dtype: weight.layout.dtype, shape: sizes(&weight.layout.shape) };
            let is_argument = weight.is_state || choice == MlirWeights::Arguments && weight.is_in_state_dict;
            let tensor = is_argument.then(|| function.argument(&weight.name, ty.clone()));
            parameters.push(Parameter { name: &weight.name, ty, tensor, weight: Some(weight) });
        }
        for (port, (input, tensor)) in signature.inputs.iter().filter(|port| !is_constant(port)).zip(given) {
            if let Kind::Tensor { .. } = port.kind {
                parameters.push(Parameter {
                    name: &port.name,
                    ty: tensor.ty().clone(),
                    tensor: Some(tensor),
                    weight: None,
                });
            }
            inputs.push(input);
        }
        Self { program, graph, function, symbols, inputs, parameters, seed: None }
    }

    /// Each size that depends on elements takes a stage of its own, before the one that gives the outputs.
    fn finish(mut self) -> Result<Mlir<'a>> {
        loop {
            let stage = decompose(self.graph, &self.inputs, self.symbols.guards());
            let stage = stage.map_err(|refusal| self.symbols.explained(refusal.error))?;
            let results = self.inline(&stage)?;
            let output = |output: &Output| match output {
                Output::None => Ok(None),
                Output::Int(size) => Ok(Some(self.function.size_tensor(size))),
                Output::Number(result) | Output::Whole(Base::Result(result)) => {
                    Ok(Some(results[*result].clone()))
                }
                _ => Err(Error::new(ErrorKind::Internal, "an output has no memory of its own")),
            };
            let outputs = stage.outputs.iter().map(output).collect::<Result<Vec<_>>>()?;
            let Some(site) = stage.measures else {
                let ports = self.program.signature.outputs.iter().filter(|port| !is_constant(port));
                let named =
                    ports.zip(outputs).filter_map(|(port, tensor)| Some((port.name.clone(), tensor?)));
                let named = named.chain(self.updates(&stage, results)?).collect();
                return Ok(self.function.finish(named));
            };
            let mut outputs = outputs.into_iter().flatten();
            let symbol = self.symbols.measured();
            outputs.next().into_iter().for_each(|size| self.function.define(symbol, &size, None));
            self.inputs.push(Input::Measured(site, symbol.into()));
            for kept in outputs {
                self.inputs.push(contiguous(kept.ty().clone()));
                self.parameters.push(Parameter {
                    name: "",
                    ty: kept.ty().clone(),
                    tensor: Some(kept),
                    weight: None,
                });
            }
        }
    }

    fn inline(&mut self, stage: &Decomposed) -> Result<Vec<Tensor>> {
        let (Self { graph, function, symbols, parameters, seed, .. }, program) = (self, &stage.program);
        symbols.assert_guards(&program.guards, call_that_shows_strides(graph).is_some(), function)?;
        if stage.takes_seed && seed.is_none() {
            *seed = Some(function.argument("seed", TensorType::scalar(DType::I64)));
        }
        Ok(function.inline(&program.graph, &program.guards, &mut |function, number| match parameters
            .get_mut(number)
        {
            Some(Parameter { name, ty, tensor, weight }) => {
                let embed =
                    || function.weight(name, ty.clone(), weight.expect("only weights wait").elements());
                tensor.get_or_insert_with(embed).clone()
            }
            None => seed.clone().expect("the seed follows the other parameters"),
        }))
    }

    /// The new contents of what the program writes to, in the order of the function's arguments.
    fn updates(&self, stage: &Decomposed, results: Vec<Tensor>) -> Result<Vec<(String, Tensor)>> {
        let written = stage.program.destinations.iter().zip(results).filter_map(|(destination, result)| {
            if let &Destination::Input(number) = destination {
                Some((&self.parameters[number], result))
            } else {
                None
            }
        });
        let mut written = Vec::from_iter(written);
        written.sort_by_key(|(parameter, _)| parameter.weight.is_some());
        let weights = &self.program.shared.weights;
        if let Some(shared) = written.iter().filter_map(|own| own.0.weight).find(|own| weights.is_shared(own))
        {
            let message = format!(
                "the program writes to the buffer `{}`, which shares memory with another. Clone it before exporting",
                shared.name
            );
            return Err(Error::new(ErrorKind::Value, message));
        }
        Ok(written
            .into_iter()
            .map(|(parameter, result)| (format!("updated {}", parameter.name), result))
            .collect())
    }
}
