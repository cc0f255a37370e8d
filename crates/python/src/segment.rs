//! The callable that AOTAutograd gets: a graph of native operators.

use std::sync::{Arc, OnceLock};

use primfuse::ErrorKind;
use primfuse::host::{Dynamic, Function, Refusal, Tracing};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::call::Inputs;
use crate::errors::torch_exception;
use crate::import::{self, PlainCall};
use crate::torch::Torch;
use crate::watch::{Plan, Watch};

#[pyclass(frozen, dict, module = "primfuse._native")]
pub struct Segment {
    function: Arc<Function>,
    /// The inputs after those that a call passes.
    constants: Vec<Py<PyAny>>,
    /// The inputs that the graph takes to lie at the start of their storage.
    anchored: Vec<usize>,
    /// Given a call's number (or `None` for all) and a reason, makes a callable that leaves it to PyTorch.
    hand_back: Py<PyAny>,
    /// What `hand_back` made after a refusal. Once it has served a call, it takes all later ones.
    replacement: OnceLock<Py<PyAny>>,
    watch: Option<Watch>,
}

#[pymethods]
impl Segment {
    #[new]
    #[pyo3(signature = (*, values, calls, outputs, constants, dynamic, private_outputs, anchored, hand_back, is_watched))]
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
        is_watched: bool,
    ) -> PyResult<Self> {
        let dynamic = dynamic.into_iter().map(|(value, sizes, strides)| Dynamic { value, sizes, strides });
        let tracing = Tracing { dynamic: dynamic.collect(), private_outputs };
        let function = Arc::new(Function::new(import::graph(values, calls, &outputs)?, tracing));
        Ok(Self {
            function,
            constants,
            anchored,
            hand_back,
            replacement: OnceLock::new(),
            watch: is_watched.then(Watch::default),
        })
    }

    /// Empties the list, so that each argument can be freed after its last use.
    fn __call__<'py>(&self, arguments: &Bound<'py, PyList>) -> PyResult<Bound<'py, PyAny>> {
        self.call_with_seed(arguments, None).map(|(outputs, ..)| outputs)
    }

    /// Also gives whether it ran natively, and the seed that it used. It draws one if it needs to.
    fn call_with_seed<'py>(
        &self,
        arguments: &Bound<'py, PyList>,
        seed: Option<i64>,
    ) -> PyResult<(Bound<'py, PyAny>, bool, Option<i64>)> {
        let py = arguments.py();
        let in_pytorch =
            |replacement: &Bound<'py, PyAny>| Ok((replacement.call1((arguments,))?, false, None));
        if let Some(replacement) = self.replacement.get() {
            return in_pytorch(replacement.bind(py));
        }
        let torch = Torch::get(py)?;
        let hand_back = |call: Option<usize>, reason: String| self.hand_back.bind(py).call1((call, reason));
        let mut inputs = match self.read(torch, arguments)? {
            Ok(inputs) => inputs,
            Err(reason) => return in_pytorch(&hand_back(None, reason)?),
        };
        inputs.seed = seed;
        loop {
            match self.function.prepare(&inputs.arguments) {
                Ok(prepared) => {
                    let (site, mut seconds) = (prepared.measures(), Vec::new());
                    if site.is_none() {
                        arguments.del_slice(0, arguments.len())?;
                    }
                    let outputs =
                        inputs.run(py, torch, &prepared, self.watch.as_ref().map(|_| &mut seconds))?;
                    if let Some(watch) = &self.watch {
                        watch.record(&self.function, prepared, seconds);
                    }
                    let Some(site) = site else { return Ok((outputs.into_any(), true, inputs.seed)) };
                    inputs.push_measured(torch, site, &outputs)?;
                }
                Err(Refusal { call, error }) if error.kind == ErrorKind::Unsupported => {
                    drop(inputs);
                    let replacement = hand_back(call, error.message)?;
                    return in_pytorch(&replacement)
                        .inspect(|_| _ = self.replacement.set(replacement.unbind()));
                }
                Err(refusal) => return Err(torch_exception(py, torch, refusal.error)),
            }
        }
    }

    /// The plans that have run, if the segment is watched.
    fn plans(&self) -> Vec<Plan> {
        self.watch.as_ref().map(|watch| watch.plans().clone()).unwrap_or_default()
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
