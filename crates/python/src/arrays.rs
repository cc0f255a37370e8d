//! NumPy's arrays and PyTorch's tensors as a program's inputs and outputs.
#![allow(unsafe_code)]

use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE};
use numpy::{PyArray1, PyArrayDescrMethods, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use primfuse::{DType, Kind, Port, Tensor, Value, View, with_element};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{IntoPyObjectExt, intern};

use crate::errors::exception;
use crate::torch::Torch;

/// Reads inputs, and holds what their views borrow.
#[derive(Default)]
pub struct Reader<'py> {
    objects: Vec<Bound<'py, PyAny>>,
    rounded: Vec<Tensor>,
    /// Set if an input is a PyTorch tensor.
    pub torch: Option<&'static Torch>,
}

fn helpers(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import(intern!(py, "primfuse._arrays"))
}

impl<'py> Reader<'py> {
    /// # Safety
    /// A view is used only while this reader lives.
    pub unsafe fn value<'a>(&mut self, port: &Port, object: Bound<'py, PyAny>) -> PyResult<Value<View<'a>>> {
        let Kind::Tensor { dtype, .. } = port.kind else { return plain(port, &object) };
        // SAFETY: the caller's promise, and `objects` holds the array.
        if let Some(view) = unsafe { array_view(&object) }.filter(|_| dtype != DType::BF16) {
            self.objects.push(object);
            return Ok(view.into());
        }
        let py = object.py();
        if !object.is_instance_of::<PyUntypedArray>()
            && let Some(torch) = Torch::if_imported(py)?
            && torch.is_plain_tensor(&object)
        {
            let is_negated = torch.is_negated(&object)?;
            let tensor = if is_negated { torch.resolve_negation.bind(py).call1((object,))? } else { object };
            // SAFETY: as above.
            let view = torch.exchange.read(&tensor, |own| unsafe {
                View::from_raw(own.dtype, own.shape, own.strides, own.data, !is_negated)
            });
            self.objects.push(tensor);
            self.torch = Some(torch);
            let refusal = || {
                PyTypeError::new_err(format!(
                    "the input `{}` must be a dense CPU tensor of {dtype}",
                    port.name
                ))
            };
            return view.map(Value::from).ok_or_else(refusal);
        }
        let array = helpers(py)?.call_method1("readable", (&port.name, object, dtype.name()))?;
        if let Some(floats) = array.cast::<numpy::PyArrayDyn<f32>>().ok().filter(|_| dtype == DType::BF16) {
            self.rounded
                .push(Tensor::new(floats.to_vec()?, floats.shape()).map_err(exception)?.recast(dtype));
            let view = View::from(&self.rounded[self.rounded.len() - 1]);
            // SAFETY: the elements stay where they are as long as `rounded` holds their tensor.
            return Ok(unsafe { std::mem::transmute::<View<'_>, View<'a>>(view) }.into());
        }
        // SAFETY: as above.
        let view = unsafe { array_view(&array) };
        let found = array.getattr("dtype")?;
        self.objects.push(array);
        view.map(Value::from).ok_or_else(|| {
            PyTypeError::new_err(format!("the input `{}` is {found}. Convert it to {dtype}", port.name))
        })
    }
}

pub fn announce_write(py: Python<'_>, port: &Port, object: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
    helpers(py)?.call_method1(intern!(py, "announce_write"), (&port.name, object)).map(drop)
}

fn plain<'a>(port: &Port, object: &Bound<'_, PyAny>) -> PyResult<Value<View<'a>>> {
    Ok(match () {
        _ if object.is_none() => Value::None,
        _ if object.is_instance_of::<PyString>() => Value::Text(object.extract()?),
        _ => object
            .extract()
            .map(Value::Bool)
            .or_else(|_| object.extract().map(Value::Int))
            .or_else(|_| object.extract().map(Value::Float))
            .or_else(|_| {
                let (name, class) = (&port.name, object.get_type().name()?);
                Err(PyTypeError::new_err(format!(
                    "the input `{name}` is of class {class}, but the program takes {}",
                    port.kind
                )))
            })?,
    })
}

/// The view of an array that can be read where it lies.
///
/// # Safety
/// The array outlives the view.
unsafe fn array_view<'a>(object: &Bound<'_, PyAny>) -> Option<View<'a>> {
    let array = object.cast_exact::<PyUntypedArray>().ok()?;
    let descriptor = array.dtype();
    let dtype = match (descriptor.kind(), descriptor.itemsize()) {
        (b'b', 1) => DType::Bool,
        (b'u', 1) => DType::U8,
        (b'i', bytes @ (1 | 2 | 4 | 8)) => {
            [DType::I8, DType::I16, DType::I32, DType::I64][bytes.ilog2() as usize]
        }
        (b'f', bytes @ (2 | 4 | 8)) => [DType::F16, DType::F32, DType::F64][bytes.ilog2() as usize - 1],
        _ => return None,
    };
    let width = dtype.bytes() as isize;
    // SAFETY: the object is an array.
    let fields = unsafe { &*_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
    let (data, flags) = (fields.data.cast::<u8>(), fields.flags);
    let is_aligned = |bytes: isize| bytes >= 0 && bytes % width == 0;
    if descriptor.is_native_byteorder() == Some(false)
        || !array.strides().iter().chain(&[data.addr() as isize]).all(|&own| is_aligned(own))
    {
        return None;
    }
    let shape: Vec<i64> = array.shape().iter().map(|&size| size as i64).collect();
    let strides: Vec<i64> = array.strides().iter().map(|&stride| (stride / width) as i64).collect();
    // SAFETY: that is where the array's elements lie.
    Some(unsafe { View::from_raw(dtype, &shape, &strides, data, flags & NPY_ARRAY_WRITEABLE != 0) })
}

/// The elements are handed over, not copied. For NumPy, bfloat16 is widened.
pub fn output<'py>(py: Python<'py>, value: Value, torch: Option<&Torch>) -> PyResult<Bound<'py, PyAny>> {
    let tensor = match value {
        Value::Tensor(tensor) => tensor,
        Value::Int(own) => return own.into_bound_py_any(py),
        Value::Float(own) => return own.into_bound_py_any(py),
        Value::Bool(own) => return own.into_bound_py_any(py),
        Value::Text(own) => return own.into_bound_py_any(py),
        Value::None => return Ok(py.None().into_bound(py)),
    };
    let shape = tensor.shape().to_vec();
    if let (Some(torch), DType::BF16) = (torch, tensor.dtype()) {
        let bits: Vec<i16> = tensor
            .into_vec::<primfuse::bf16>()
            .map_err(exception)?
            .into_iter()
            .map(|own| own.to_bits() as i16)
            .collect();
        return torch.from_array(PyArray1::from_vec(py, bits).reshape(shape)?.into_any(), DType::BF16);
    }
    let tensor = tensor.recast(DType::F32);
    let dtype = tensor.dtype();
    let array = with_element!(dtype, T => PyArray1::from_vec(py, tensor.into_vec::<T>().map_err(exception)?).reshape(shape)?.into_any());
    torch.map_or(Ok(array.clone()), |torch| torch.from_array(array, dtype))
}
