//! Builds an ATen graph from FX nodes that `python/primfuse/_fx.py` has made plain.

use primfuse::Argument;
use primfuse::host::{Call, Graph};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};

use crate::torch::Torch;

/// An operator's name, its positional and named arguments, and the user's line.
pub type PlainCall<'py> = (String, Vec<Bound<'py, PyAny>>, Vec<(String, Bound<'py, PyAny>)>, Option<String>);

/// `values` numbers the FX nodes: first the inputs, then the calls.
pub fn graph(
    values: &Bound<'_, PyDict>,
    calls: Vec<PlainCall<'_>>,
    outputs: &[Bound<'_, PyAny>],
) -> PyResult<Graph> {
    let importer = Importer { torch: Torch::get(values.py())?, values, inputs: values.len() - calls.len() };
    let calls = calls.into_iter().map(|(operator, positional, named, source)| {
        let named = named.into_iter().map(|(name, value)| Ok((name, importer.argument(&value)?)));
        let named = named.collect::<PyResult<_>>()?;
        Ok(Call { operator, positional: importer.arguments(&positional)?, named, source })
    });
    let default = values.py().import("torch")?.call_method0("get_default_dtype")?;
    let default_dtype = importer.torch.dtype_of(&default);
    let default_dtype =
        default_dtype.ok_or_else(|| PyTypeError::new_err(format!("primfuse has no {default}")))?;
    Ok(Graph {
        calls: calls.collect::<PyResult<_>>()?,
        outputs: importer.arguments(outputs)?,
        default_dtype,
        ..Graph::default()
    })
}

/// Constant arguments as Python has them.
pub fn objects<'py>(py: Python<'py>, arguments: &[Argument]) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let object = |argument: &Argument| match argument {
        Argument::None => Ok(py.None().into_bound(py)),
        Argument::Bool(value) => value.into_bound_py_any(py),
        Argument::Int(value) => value.into_bound_py_any(py),
        Argument::Float(value) => value.into_bound_py_any(py),
        Argument::Text(text) => text.into_bound_py_any(py),
        Argument::DType(dtype) => py.import("torch")?.getattr(dtype.name()),
        Argument::List(items) => objects(py, items)?.into_bound_py_any(py),
        Argument::Input(_) | Argument::Result(_) | Argument::Graph(_) => {
            Err(PyTypeError::new_err("the argument is no constant"))
        }
    };
    arguments.iter().map(object).collect()
}

struct Importer<'a, 'py> {
    torch: &'static Torch,
    values: &'a Bound<'py, PyDict>,
    inputs: usize,
}

impl Importer<'_, '_> {
    fn arguments(&self, objects: &[Bound<'_, PyAny>]) -> PyResult<Vec<Argument>> {
        objects.iter().map(|object| self.argument(object)).collect()
    }

    fn argument(&self, object: &Bound<'_, PyAny>) -> PyResult<Argument> {
        Ok(if object.is_none() {
            Argument::None
        } else if object.is_instance_of::<PyBool>() {
            Argument::Bool(object.extract()?)
        } else if object.is_instance_of::<PyInt>() {
            Argument::Int(object.extract()?)
        } else if object.is_instance_of::<PyFloat>() {
            Argument::Float(object.extract()?)
        } else if object.is_instance_of::<PyString>() {
            Argument::Text(object.extract()?)
        } else if object.is_instance_of::<PyList>() {
            Argument::List(self.arguments(&object.extract::<Vec<_>>()?)?)
        } else if let Some(dtype) = self.torch.dtype_of(object) {
            Argument::DType(dtype)
        } else if let Some(number) = self.values.get_item(object)? {
            let number: usize = number.extract()?;
            number.checked_sub(self.inputs).map_or(Argument::Input(number), Argument::Result)
        } else {
            return Err(PyTypeError::new_err(format!("{object} cannot be an argument in an ATen graph")));
        })
    }
}
