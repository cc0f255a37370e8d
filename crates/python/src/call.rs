//! One call of a compiled graph: reads the arguments, serves the kernels' requests and makes the outputs.

use std::time::Instant;

use primfuse::host::{Arguments, Base, Host, Output, Pool, Prepared, Site};
use primfuse::{Error, ErrorKind};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList};
use pyo3::{IntoPyObjectExt, intern};

use crate::errors::torch_exception;
use crate::signals::interrupted;
use crate::torch::Torch;

/// Python objects, and their description for the compiler.
pub struct Inputs<'py> {
    pub arguments: Arguments,
    objects: Vec<Option<Bound<'py, PyAny>>>,
    /// The kernels use a copy of each lazily negated input.
    stand_ins: Vec<(usize, Bound<'py, PyAny>)>,
    pub seed: Option<i64>,
}

impl<'py> Inputs<'py> {
    pub fn with_capacity(count: usize) -> Self {
        let arguments = Arguments::with_capacity(count);
        Self { arguments, objects: Vec::with_capacity(count), stand_ins: Vec::new(), seed: None }
    }

    /// Adds the object, unless it is neither a plain CPU tensor nor a number.
    pub fn push(&mut self, torch: &Torch, object: &Bound<'py, PyAny>) -> PyResult<bool> {
        if torch.is_plain_tensor(object) {
            let mut tensor = object;
            if torch.is_negated(object)? {
                let resolved = torch.resolve_negation.bind(object.py()).call1((object,))?;
                self.stand_ins.push((self.objects.len(), resolved));
                tensor = &self.stand_ins[self.stand_ins.len() - 1].1;
            }
            let arguments = &mut self.arguments;
            let added = torch
                .exchange
                .read(tensor, |view| arguments.tensor(view.dtype, view.shape, view.strides, view.data));
            if added.is_none() {
                return Ok(false);
            }
        } else if let Ok(value) = object.cast::<PyBool>() {
            self.arguments.bool(value.is_true());
        } else if let Ok(value) = object.cast::<PyFloat>() {
            self.arguments.float(value.value());
        } else if let Some(value) = object.cast::<PyInt>().ok().and_then(|value| value.extract().ok()) {
            self.arguments.int(value);
        } else {
            return Ok(false);
        }
        self.objects.push(Some(object.clone()));
        Ok(true)
    }

    /// Runs what was prepared for these inputs, and gives the outputs. Each kernel's time is added to `seconds`.
    #[allow(unsafe_code)]
    pub fn run(
        &mut self,
        py: Python<'py>,
        torch: &Torch,
        prepared: &Prepared,
        seconds: Option<&mut Vec<f64>>,
    ) -> PyResult<Bound<'py, PyList>> {
        if prepared.takes_seed() && self.seed.is_none() {
            self.seed = Some(torch.draw_seed(py)?);
        }
        let results = vec![None; prepared.results().len()];
        let profiling = Profiling { seconds, started: None, is_traced: torch.is_profiling(py)?, range: None };
        let mut call =
            Call { py, torch, prepared, inputs: &mut self.objects, results, failure: None, profiling };
        // SAFETY: the arguments describe tensors that `call` holds until they are released, or that `stand_ins`
        // holds. `call` allocates each result with its prepared layout, and holds it.
        let outcome = unsafe { prepared.run(&mut self.arguments, self.seed.unwrap_or(0), &mut call) };
        if let Some(failure) = call.failure.take() {
            return Err(failure);
        }
        outcome.map_err(|error| torch_exception(py, torch, error))?;
        for (input, stand_in) in self.stand_ins.iter().filter(|(input, _)| prepared.writes(*input)) {
            call.base(Base::Input(*input))?.call_method0("detach")?.call_method1("copy_", (stand_in,))?;
        }
        let outputs: PyResult<Vec<_>> = prepared.outputs().iter().map(|output| call.output(output)).collect();
        PyList::new(py, outputs?)
    }

    /// Adds the outputs of a run that only measured a size.
    pub fn push_measured(&mut self, torch: &Torch, site: Site, outputs: &Bound<'py, PyList>) -> PyResult<()> {
        self.arguments.measured(site, outputs.get_item(0)?.extract()?);
        self.objects.push(None);
        outputs.iter().skip(1).try_for_each(|tensor| self.push(torch, &tensor).map(drop))
    }
}

struct Call<'a, 'py> {
    py: Python<'py>,
    torch: &'a Torch,
    prepared: &'a Prepared,
    inputs: &'a mut [Option<Bound<'py, PyAny>>],
    results: Vec<Option<Bound<'py, PyAny>>>,
    /// An exception from PyTorch, to be raised as it is.
    failure: Option<PyErr>,
    profiling: Profiling<'a, 'py>,
}

struct Profiling<'a, 'py> {
    seconds: Option<&'a mut Vec<f64>>,
    started: Option<Instant>,
    /// Whether `torch.profiler` is on.
    is_traced: bool,
    /// The running kernel's event there.
    range: Option<Bound<'py, PyAny>>,
}

impl<'py> Call<'_, 'py> {
    fn base(&self, base: Base) -> PyResult<&Bound<'py, PyAny>> {
        let tensor = match base {
            Base::Input(input) => &self.inputs[input],
            Base::Result(result) => &self.results[result],
        };
        tensor
            .as_ref()
            .ok_or_else(|| PyRuntimeError::new_err(format!("a bug in primfuse: {base:?} is missing")))
    }

    fn output(&self, output: &Output) -> PyResult<Bound<'py, PyAny>> {
        match output {
            Output::None => Ok(self.py.None().into_bound(self.py)),
            Output::Int(value) => value.into_bound_py_any(self.py),
            Output::Number(result) => {
                self.base(Base::Result(*result))?.call_method0(intern!(self.py, "item"))
            }
            Output::Whole(base) => self.base(*base).cloned(),
            Output::View { base, dtype, shape, strides, offset } => {
                self.torch.view(self.base(*base)?, *dtype, shape, strides, *offset)
            }
        }
    }
}

impl Host for Call<'_, '_> {
    fn allocate(&mut self, result: usize) -> primfuse::Result<*mut u8> {
        let Some(layout) = &self.prepared.results()[result] else {
            return Err(Error::new(
                ErrorKind::Internal,
                "memory was asked for a result that overwrites an input",
            ));
        };
        match self.torch.allocate(self.py, layout.dtype, &layout.shape, &layout.strides) {
            Ok((tensor, data)) => {
                self.results[result] = Some(tensor);
                Ok(data)
            }
            Err(failure) => {
                self.failure = Some(failure);
                Err(Error::new(ErrorKind::OutOfMemory, "PyTorch could not allocate a result"))
            }
        }
    }

    fn release(&mut self, input: usize) {
        self.inputs[input] = None;
    }

    fn pool(&mut self) -> Pool {
        self.torch.pool(self.py).unwrap_or_else(|failure| {
            self.failure = Some(failure);
            Pool::serial()
        })
    }

    fn detach(&mut self, work: &mut (dyn FnMut() + Send)) {
        self.py.detach(work);
    }

    fn proceed(&mut self) -> primfuse::Result<()> {
        self.failure = self.failure.take().or_else(|| self.py.check_signals().err());
        if self.failure.is_some() { Err(interrupted()) } else { Ok(()) }
    }

    fn enter(&mut self, step: usize) {
        if self.profiling.is_traced {
            let name = format!("primfuse::{}", self.prepared.kernel_name(step));
            self.profiling.range =
                self.torch.open_range(self.py, &name).map_err(|failure| self.failure = Some(failure)).ok();
        }
        self.profiling.started = self.profiling.seconds.as_ref().map(|_| Instant::now());
    }

    fn leave(&mut self) {
        let Profiling { seconds, started, range, .. } = &mut self.profiling;
        if let Some((seconds, started)) = seconds.as_mut().zip(*started) {
            seconds.push(started.elapsed().as_secs_f64());
        }
        if let Some(range) = range.take()
            && let Err(failure) =
                range.call_method1("__exit__", (self.py.None(), self.py.None(), self.py.None()))
        {
            self.failure = Some(failure);
        }
    }
}
