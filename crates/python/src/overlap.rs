//! Finds the inputs of a call whose memory meets.

use primfuse::host::span;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::torch::Torch;

/// It is made from whether each input is written to.
#[pyclass(frozen, module = "primfuse._native")]
pub struct Overlaps(Vec<bool>);

#[pymethods]
impl Overlaps {
    #[new]
    fn new(is_written: Vec<bool>) -> Self {
        Self(is_written)
    }

    /// Each pair of which one is written to.
    fn __call__(&self, inputs: &Bound<'_, PyTuple>) -> PyResult<Vec<(usize, usize)>> {
        let torch = Torch::get(inputs.py())?;
        let spans =
            inputs.iter_borrowed().enumerate().filter(|own| torch.is_plain_tensor(&own.1)).filter_map(
                |(number, x)| {
                    torch.exchange.read(&x, |view| {
                        (view.data.addr(), number, span(view.dtype, view.shape, view.strides))
                    })
                },
            );
        let mut spans = Vec::from_iter(spans.filter(|own| own.2 > 0));
        spans.sort_unstable();
        let mut pairs = Vec::new();
        for (position, &(start, first, bytes)) in spans.iter().enumerate() {
            let met = spans[position + 1..].iter().take_while(|other| other.0 < start + bytes);
            let written = met.filter(|other| self.0[first] || self.0[other.1]);
            pairs.extend(written.map(|other| (first, other.1)));
        }
        pairs.sort_unstable();
        Ok(pairs)
    }
}
