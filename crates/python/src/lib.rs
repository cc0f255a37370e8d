//! The extension module `primfuse._native`: ATen graphs come in from FX, and are called on PyTorch's tensors.
//! Exported programs are called on those or on NumPy's arrays.
//!
//! It knows no operator's meaning. `python/primfuse/_native.pyi` describes what it exports.

mod arrays;
mod call;
mod dlpack;
mod errors;
mod import;
mod overlap;
mod program;
mod segment;
mod signals;
mod structure;
mod torch;
mod watch;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;
    use pyo3::types::PyDict;

    #[pymodule_export]
    use crate::errors::{Mismatch, UnsupportedOperator};
    #[pymodule_export]
    use crate::overlap::Overlaps;
    #[pymodule_export]
    use crate::program::Program;
    #[pymodule_export]
    use crate::segment::Segment;
    #[pymodule_export]
    use crate::watch::Plan;

    #[pyfunction]
    fn is_supported(operator: &str) -> bool {
        primfuse::host::is_supported(operator)
    }

    /// Each declared operator's parameters: a name, and a list of the default if there is one.
    #[pyfunction]
    fn operators(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
        let operators = PyDict::new(py);
        for signature in primfuse::host::operators() {
            let parameters = signature.parameters.iter().map(|parameter| {
                Ok((parameter.name, crate::import::objects(py, parameter.default.as_slice())?))
            });
            operators.set_item(signature.name, parameters.collect::<PyResult<Vec<_>>>()?)?;
        }
        Ok(operators)
    }

    /// Runs the command line, and gives its exit status.
    #[pyfunction]
    fn main(arguments: Vec<std::ffi::OsString>) -> u8 {
        primfuse::cli::main(arguments)
    }

    #[pyfunction]
    fn statistics() -> (u64, u64, u64, f64) {
        let primfuse::Statistics { graphs_run, plans_compiled, kernels_generated, compile_time } =
            primfuse::statistics();
        (graphs_run, plans_compiled, kernels_generated, compile_time.as_secs_f64())
    }
}
