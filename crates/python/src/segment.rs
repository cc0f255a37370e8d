//! The callable that AOTAutograd gets: a graph of native operators.

use std::sync::OnceLock;

use primfuse::ErrorKind;
use primfuse::host::{Access, Dynamic, Function, Refusal, Tracing};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::call::Inputs;
use crate::errors::torch_exception;
use crate::import::{self, PlainCall};
use crate::torch::Torch;

/// A buffer's name, its number among the inputs and its number of elements.
type PlainAccess = (String, Option<usize>, i64);
/// What a kernel reads and what it writes.
type PlainKernel = (Vec<PlainAccess>, Vec<PlainAccess>);

#[pyclass(frozen, dict, module = "primfuse._native")]
pub struct Segment {
    function: Function,
    /// The inputs after those that a call passes.
    constants: Vec<Py<PyAny>>,
    /// The inputs that the graph takes to lie at the start of their storage.
    anchored: Vec<usize>,
    /// Given a call's number (or `None` for all) and a reason, makes a callable that leaves it to PyTorch.
    hand_back: Py<PyAny>,
    /// What `hand_back` made after a refusal. It takes all later calls.
    replacement: OnceLock<Py<PyAny>>,
}

#[pymethods]
impl Segment {
    #[new]
    #[pyo3(signature = (*, values, calls, outputs, constants, dynamic, private_outputs, anchored, hand_back))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        values: &Bound<'_, PyDict>,
        calls: Vec<PlainCall<'_>>,
        outputs: Vec<Bound<'_, PyAny>>,
        constants: Vec<Py<PyAny>>,
        dynamic: Vec<(bool, Vec<usize>, Vec<usize>)>,
        private_outputs: Vec<bool>,
        anchored: Vec<usize>,
        hand_back: Py<PyAny>,
    ) -> PyResult<Self> {
        let dynamic = dynamic.into_iter().map(|(value, sizes, strides)| Dynamic { value, sizes, strides });
        let tracing = Tracing { dynamic: dynamic.collect(), private_outputs };
        let function = Function::new(import::graph(values, calls, &outputs)?, tracing);
        Ok(Self { function, constants, anchored, hand_back, replacement: OnceLock::new() })
    }

    /// Empties the list, so that each argument can be freed after its last use.
    fn __call__<'py>(&self, arguments: &Bound<'py, PyList>) -> PyResult<Bound<'py, PyAny>> {
        let py = arguments.py();
        if let Some(replacement) = self.replacement.get() {
            return replacement.bind(py).call1((arguments,));
        }
        let torch = Torch::get(py)?;
        let hand_back = |call: Option<usize>, reason: String| self.hand_back.bind(py).call1((call, reason));
        let mut inputs = match self.read(torch, arguments)? {
            Ok(inputs) => inputs,
            Err(reason) => return hand_back(None, reason)?.call1((arguments,)),
        };
        loop {
            match self.function.prepare(&inputs.arguments) {
                Ok(prepared) => {
                    let Some(site) = prepared.measures() else {
                        arguments.del_slice(0, arguments.len())?;
                        return inputs.run(py, torch, &prepared).map(Bound::into_any);
                    };
                    let outputs = inputs.run(py, torch, &prepared)?;
                    inputs.push_measured(torch, site, &outputs)?;
                }
                Err(Refusal { call, error }) if error.kind == ErrorKind::Unsupported => {
                    drop(inputs);
                    let replacement = hand_back(call, error.message)?.unbind();
                    return self.replacement.get_or_init(|| replacement).bind(py).call1((arguments,));
                }
                Err(refusal) => return Err(torch_exception(py, torch, refusal.error)),
            }
        }
    }

    /// The text and the kernels of the plan that ran last.
    fn describe(&self) -> Option<(String, Vec<PlainKernel>)> {
        let prepared = self.function.latest()?;
        let plain = |accesses: Vec<Access>| {
            accesses.into_iter().map(|Access { name, input, elements }| (name, input, elements)).collect()
        };
        let kernels =
            prepared.kernels().into_iter().map(|kernel| (plain(kernel.reads), plain(kernel.writes)));
        Some((prepared.to_string(), kernels.collect()))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let mut objects = self.constants.iter().chain([&self.hand_back]).chain(self.replacement.get());
        objects.try_for_each(|object| visit.call(object))
    }
}

impl Segment {
    /// The graph's inputs, or the reason why this call has to go to PyTorch.
    fn read<'py>(
        &self,
        torch: &Torch,
        arguments: &Bound<'py, PyList>,
    ) -> PyResult<Result<Inputs<'py>, String>> {
        let py = arguments.py();
        let mut inputs = Inputs::with_capacity(arguments.len() + self.constants.len());
        let constants = self.constants.iter().map(|constant| constant.bind(py).clone());
        for (number, object) in arguments.iter().chain(constants).enumerate() {
            if !inputs.push(torch, &object)? {
                let class = object.get_type().name()?;
                return Ok(Err(format!("an input of class {class} is not a plain tensor in CPU memory")));
            }
            if self.anchored.contains(&number)
                && object.call_method0(intern!(py, "storage_offset"))?.is_truthy()?
            {
                return Ok(Err(
                    "an offset counts from the start of a storage that an input is only part of".into()
                ));
            }
        }
        Ok(Ok(inputs))
    }
}
