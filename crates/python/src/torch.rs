//! The PyTorch objects that a call needs, looked up once.

use std::ffi::c_void;

use primfuse::DType;
use primfuse::host::Pool;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyTuple, PyType};

use crate::dlpack::Exchange;

pub struct Torch {
    pub exchange: Exchange,
    pub out_of_memory_error: Py<PyType>,
    pub resolve_negation: Py<PyAny>,
    plain_types: Vec<Py<PyType>>,
    /// In the order of `DType::ALL`.
    dtypes: Vec<Py<PyAny>>,
    is_neg: Py<PyAny>,
    from_numpy: Py<PyAny>,
    empty_strided: Py<PyAny>,
    reinterpret: Py<PyAny>,
    get_num_threads: Py<PyAny>,
    gomp_parallel: Option<usize>,
    profiler: Py<PyAny>,
    profiler_range: Py<PyAny>,
}

static TORCH: PyOnceLock<Torch> = PyOnceLock::new();

impl Torch {
    pub fn get(py: Python<'_>) -> PyResult<&'static Torch> {
        TORCH.get_or_try_init(py, || {
            let (torch, host) = (py.import("torch")?, py.import("primfuse._torch_host")?);
            let tensor = torch.getattr("Tensor")?;
            let dtypes = DType::ALL.iter().map(|dtype| torch.getattr(dtype.name()).map(Bound::unbind));
            Ok(Torch {
                exchange: Exchange::new(tensor.getattr("__dlpack_c_exchange_api__")?.cast()?)?,
                out_of_memory_error: torch.getattr("OutOfMemoryError")?.extract()?,
                resolve_negation: host.getattr("resolve_negation")?.unbind(),
                plain_types: host.getattr("PLAIN_TYPES")?.extract()?,
                dtypes: dtypes.collect::<PyResult<_>>()?,
                is_neg: tensor.getattr("is_neg")?.unbind(),
                from_numpy: torch.getattr("from_numpy")?.unbind(),
                empty_strided: host.getattr("empty_strided")?.unbind(),
                reinterpret: host.getattr("reinterpret")?.unbind(),
                get_num_threads: torch.getattr("get_num_threads")?.unbind(),
                gomp_parallel: host.getattr("GOMP_PARALLEL")?.extract()?,
                profiler: py.import("torch.autograd.profiler")?.into_any().unbind(),
                profiler_range: host.getattr("ProfilerRange")?.unbind(),
            })
        })
    }

    /// It does not import PyTorch, which may not even be installed.
    pub fn if_imported(py: Python<'_>) -> PyResult<Option<&'static Torch>> {
        if let Some(torch) = TORCH.get(py) {
            return Ok(Some(torch));
        }
        let module = py.import("sys")?.getattr("modules")?.call_method1("get", ("torch",))?;
        (!module.is_none()).then(|| Self::get(py)).transpose()
    }

    /// A tensor over the array's memory, whose elements are the bits of the dtype's.
    #[allow(clippy::wrong_self_convention, reason = "it is named after torch.from_numpy")]
    pub fn from_array<'py>(&self, array: Bound<'py, PyAny>, dtype: DType) -> PyResult<Bound<'py, PyAny>> {
        let tensor = self.from_numpy.bind(array.py()).call1((array,))?;
        if dtype == DType::BF16 {
            tensor.call_method1("view", (&self.dtypes[dtype as usize],))
        } else {
            Ok(tensor)
        }
    }

    /// Whether the object is a tensor, and not of a subclass that could give its memory another meaning.
    pub fn is_plain_tensor(&self, object: &Bound<'_, PyAny>) -> bool {
        self.plain_types.iter().any(|class| class.as_ptr() == object.get_type_ptr().cast())
    }

    /// Whether the tensor's elements are the negations of what its memory holds.
    pub fn is_negated(&self, tensor: &Bound<'_, PyAny>) -> PyResult<bool> {
        self.is_neg.bind(tensor.py()).call1((tensor,))?.is_truthy()
    }

    pub fn dtype_of(&self, object: &Bound<'_, PyAny>) -> Option<DType> {
        self.dtypes.iter().position(|dtype| dtype.is(object)).map(|position| DType::ALL[position])
    }

    /// An uninitialised tensor, and the address of its first element.
    pub fn allocate<'py>(
        &self,
        py: Python<'py>,
        dtype: DType,
        shape: &[i64],
        strides: &[i64],
    ) -> PyResult<(Bound<'py, PyAny>, *mut u8)> {
        let arguments = (PyTuple::new(py, shape)?, PyTuple::new(py, strides)?, &self.dtypes[dtype as usize]);
        let tensor = self.empty_strided.bind(py).call1(arguments)?;
        let data = self.exchange.read(&tensor, |view| view.data);
        Ok((
            tensor,
            data.ok_or_else(|| PyRuntimeError::new_err("PyTorch allocated a tensor without memory"))?,
        ))
    }

    /// A tensor over the base's memory. The offset counts from the base's first byte.
    pub fn view<'py>(
        &self,
        base: &Bound<'py, PyAny>,
        dtype: DType,
        shape: &[i64],
        strides: &[i64],
        offset: i64,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = base.py();
        let (shape, strides) = (PyTuple::new(py, shape)?, PyTuple::new(py, strides)?);
        let dtype = &self.dtypes[dtype as usize];
        if base.getattr(pyo3::intern!(py, "dtype"))?.is(dtype) {
            return self.reinterpret.bind(py).call1((base, shape, strides, offset));
        }
        py.import("primfuse._torch_host")?.call_method1("retyped_view", (base, dtype, shape, strides, offset))
    }

    pub fn is_profiling(&self, py: Python<'_>) -> PyResult<bool> {
        self.profiler.bind(py).getattr(pyo3::intern!(py, "_is_profiler_enabled"))?.is_truthy()
    }

    /// Starts an event in `torch.profiler`'s trace. Its `__exit__` ends it.
    pub fn open_range<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let range = self.profiler_range.bind(py).call1((name,))?;
        range.call_method0("__enter__").map(|_| range)
    }

    /// The next number from PyTorch's default generator.
    pub fn draw_seed(&self, py: Python<'_>) -> PyResult<i64> {
        let (seed, _) = self.allocate(py, DType::I64, &[], &[])?;
        seed.call_method0(pyo3::intern!(py, "random_"))?.call_method0(pyo3::intern!(py, "item"))?.extract()
    }

    /// PyTorch's own threads, since they spin after each of its operators and would starve others.
    #[allow(unsafe_code)]
    pub fn pool(&self, py: Python<'_>) -> PyResult<Pool> {
        let threads = self.get_num_threads.bind(py).call0()?.extract()?;
        Ok(match self.gomp_parallel {
            // SAFETY: the address is that of `GOMP_parallel` in a library that PyTorch never unloads.
            Some(address) => unsafe { Pool::openmp(address as *const c_void, threads) },
            None => Pool::own(threads),
        })
    }
}
