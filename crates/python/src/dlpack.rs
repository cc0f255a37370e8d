//! Reads a tensor's metadata and address through DLPack's C exchange API, without calling into Python.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use primfuse::DType;
use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

const CPU: i32 = 1;

/// `DLTensor`.
#[repr(C)]
struct RawTensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    type_bits: u8,
    type_lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Describe = unsafe extern "C" fn(*mut pyo3::ffi::PyObject, *mut RawTensor) -> c_int;

/// The start of `DLPackExchangeAPI`, in major version 1.
#[repr(C)]
struct RawApi {
    major_version: u32,
    minor_version: u32,
    previous: *const c_void,
    owning_functions: [*const c_void; 3],
    describe: Option<Describe>,
}

pub struct Exchange(Describe);

/// A strided tensor in CPU memory.
pub struct View<'a> {
    pub dtype: DType,
    pub shape: &'a [i64],
    pub strides: &'a [i64],
    pub data: *mut u8,
}

impl Exchange {
    /// From a tensor class's `__dlpack_c_exchange_api__`.
    pub fn new(capsule: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let api = capsule.pointer_checked(Some(c"dlpack_exchange_api"))?.cast::<RawApi>().as_ptr();
        // SAFETY: a capsule of this name holds a static table that starts with its version.
        let describe = unsafe { if (*api).major_version == 1 { (*api).describe } else { None } };
        describe
            .map(Self)
            .ok_or_else(|| PyImportError::new_err("PyTorch lacks version 1 of DLPack's exchange API"))
    }

    /// What `read` makes of the tensor, unless it has no memory that primfuse can use. The view borrows from
    /// the tensor, so `read` must not run Python code. PyTorch refuses an object that is no tensor.
    pub fn read<T>(&self, tensor: &Bound<'_, PyAny>, read: impl FnOnce(View<'_>) -> T) -> Option<T> {
        let mut raw = MaybeUninit::uninit();
        // SAFETY: the thread is attached and the object is alive.
        if unsafe { (self.0)(tensor.as_ptr(), raw.as_mut_ptr()) } != 0 {
            // A sparse tensor, for one.
            PyErr::take(tensor.py());
            return None;
        }
        // SAFETY: a call that succeeds fills in all fields.
        let raw = unsafe { raw.assume_init() };
        let dtype = dtype(raw.type_code, raw.type_bits).filter(|_| raw.type_lanes == 1)?;
        let dims = |start| match raw.rank {
            0 => &[][..],
            // SAFETY: both arrays hold one element for each dim, and live until the tensor changes.
            rank => unsafe { std::slice::from_raw_parts(start, rank as usize) },
        };
        let (shape, strides) = (dims(raw.shape), dims(raw.strides));
        // Autograd's all-zero tensors have elements but no memory.
        let has_memory = !raw.data.is_null() || shape.contains(&0);
        let data = raw.data.wrapping_add(raw.byte_offset as usize);
        (raw.device_type == CPU && has_memory).then(|| read(View { dtype, shape, strides, data }))
    }
}

fn dtype(code: u8, bits: u8) -> Option<DType> {
    Some(match (code, bits) {
        (0, 8) => DType::I8,
        (0, 16) => DType::I16,
        (0, 32) => DType::I32,
        (0, 64) => DType::I64,
        (1, 8) => DType::U8,
        (2, 16) => DType::F16,
        (2, 32) => DType::F32,
        (2, 64) => DType::F64,
        (4, 16) => DType::BF16,
        (6, 8) => DType::Bool,
        _ => return None,
    })
}
