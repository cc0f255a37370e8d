//! primfuse's errors as the exceptions that eager PyTorch raises.

use primfuse::{Error, ErrorKind};
use pyo3::exceptions::{
    PyIndexError, PyMemoryError, PyNotImplementedError, PyRuntimeError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;

use crate::torch::Torch;

pyo3::create_exception!(
    primfuse,
    UnsupportedOperator,
    PyRuntimeError,
    "A graph needs PyTorch for some of its operators, and fallback is off or the program stands alone."
);

pyo3::create_exception!(
    primfuse,
    Mismatch,
    PyRuntimeError,
    "With `verify` on, a result differs from eager's."
);

pub fn torch_exception(py: Python<'_>, torch: &Torch, error: Error) -> PyErr {
    match error.kind {
        ErrorKind::OutOfMemory => PyErr::from_type(torch.out_of_memory_error.bind(py).clone(), error.message),
        _ => exception(error),
    }
}

pub fn exception(Error { kind, message }: Error) -> PyErr {
    match kind {
        ErrorKind::Runtime => PyRuntimeError::new_err(message),
        ErrorKind::Index => PyIndexError::new_err(message),
        ErrorKind::Value => PyValueError::new_err(message),
        ErrorKind::Type => PyTypeError::new_err(message),
        ErrorKind::NotImplemented => PyNotImplementedError::new_err(message),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
        ErrorKind::Io(kind) => std::io::Error::new(kind, message).into(),
        ErrorKind::Unsupported => UnsupportedOperator::new_err(message),
        ErrorKind::Internal => PyRuntimeError::new_err(format!("a bug in primfuse: {message}")),
    }
}
