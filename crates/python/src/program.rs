//! An exported program as a Python callable.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use primfuse::host::Lent;
use primfuse::{MlirWeights, Port};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::arrays::{self, Reader};
use crate::errors::exception;
use crate::signals::interruptible;
use crate::structure;

/// A model from `torch.export.save`. Call it as the model was called when it was exported.
#[pyclass(frozen, module = "primfuse")]
pub struct Program {
    program: primfuse::Program,
    has_own_threads: bool,
}

#[pymethods]
impl Program {
    #[new]
    #[pyo3(signature = (path, *, threads = None))]
    fn new(py: Python<'_>, path: PathBuf, threads: Option<i64>) -> PyResult<Self> {
        let positive = |count: i64| usize::try_from(count).ok().and_then(NonZeroUsize::new);
        let threads = threads
            .map(|count| positive(count).ok_or_else(|| PyValueError::new_err("threads must be positive")));
        let (threads, mut program) =
            (threads.transpose()?, py.detach(|| primfuse::Program::load(path)).map_err(exception)?);
        threads.into_iter().for_each(|threads| program.set_threads(threads));
        Ok(Self { program, has_own_threads: threads.is_some() })
    }

    #[pyo3(signature = (*args, **kwargs))]
    #[allow(unsafe_code)]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, signature, mut reader) = (args.py(), self.program.signature(), Reader::default());
        let objects = structure::bind(signature, args, kwargs)?;
        for (number, object) in objects.iter().enumerate().filter(|own| self.program.writes_to(own.0)) {
            arrays::announce_write(py, &signature.inputs[number], object.as_ref())?;
        }
        let leaves = signature.inputs.iter().zip(objects);
        // SAFETY: the views end with the run, before the reader does.
        let inputs =
            leaves.map(|(port, leaf)| leaf.map(|object| unsafe { reader.value(port, object) }).transpose());
        let inputs = inputs.collect::<PyResult<Vec<_>>>()?;
        let pool = reader.torch.filter(|_| !self.has_own_threads).map(|torch| torch.pool(py)).transpose()?;
        let outputs = interruptible(py, move |proceed| {
            self.program.run_on(&inputs, Lent { pool, proceed: Some(proceed) })
        })?;
        let mut leaves =
            outputs.into_values().into_iter().map(|value| arrays::output(py, value, reader.torch));
        structure::unflatten(py, &signature.results, &mut leaves)
    }

    /// Each input's name, and what it has to be.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        described(py, &self.program.signature().inputs)
    }

    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        described(py, &self.program.signature().outputs)
    }

    /// Gives the buffers that calls have changed the contents that they have in the file.
    fn reset(&self, py: Python<'_>) {
        py.detach(|| self.program.reset());
    }

    /// Makes the random numbers of the calls that follow repeatable.
    fn seed(&self, seed: i64) {
        self.program.seed(seed);
    }

    /// The program as one function, `@main`, in MLIR's linalg on tensors.
    #[pyo3(signature = (*, weights_as_arguments = false))]
    fn to_mlir(&self, py: Python<'_>, weights_as_arguments: bool) -> PyResult<String> {
        let weights = if weights_as_arguments { MlirWeights::Arguments } else { MlirWeights::Embedded };
        py.detach(|| self.program.to_mlir(weights).map(|text| text.to_string())).map_err(exception)
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.program)
    }
}

fn described<'py>(py: Python<'py>, ports: &[Port]) -> PyResult<Bound<'py, PyDict>> {
    pyo3::types::IntoPyDict::into_py_dict(ports.iter().map(|port| (&port.name, port.kind.to_string())), py)
}
