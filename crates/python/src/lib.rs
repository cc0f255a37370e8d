//! The extension module `primfuse._native`.

#[pyo3::pymodule]
mod _native {}
