//! Tensors that own their elements.
#![allow(unsafe_code)]

use half::{bf16, f16};
use primfuse_ir::{DType, Error, ErrorKind, Result};

use crate::view::{Dims, View, count, row_major};

/// A Rust type that a tensor's elements can have.
pub trait Element: sealed::Stored + Copy + Send + Sync + 'static {
    const DTYPE: DType;
}

mod sealed {
    pub trait Stored: Sized {
        fn store(elements: Vec<Self>) -> super::Elements;
        fn borrow(elements: &super::Elements) -> Option<&[Self]>;
        fn take(elements: super::Elements) -> Option<Vec<Self>>;
    }
}

macro_rules! elements {
    ($($dtype:ident $type:ty),*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Elements {
            $($dtype(Vec<$type>)),*
        }

        $(
            impl Element for $type {
                const DTYPE: DType = DType::$dtype;
            }

            impl sealed::Stored for $type {
                fn store(elements: Vec<Self>) -> Elements {
                    Elements::$dtype(elements)
                }

                fn borrow(elements: &Elements) -> Option<&[Self]> {
                    if let Elements::$dtype(own) = elements { Some(own) } else { None }
                }

                fn take(elements: Elements) -> Option<Vec<Self>> {
                    if let Elements::$dtype(own) = elements { Some(own) } else { None }
                }
            }
        )*

        impl Elements {
            fn with_room(dtype: DType, count: usize) -> Option<Self> {
                match dtype {
                    $(DType::$dtype => {
                        let mut own = Vec::new();
                        own.try_reserve_exact(count).ok().map(|()| Self::$dtype(own))
                    })*
                }
            }

            fn dtype(&self) -> DType {
                match self {
                    $(Self::$dtype(_) => DType::$dtype),*
                }
            }

            fn start(&self) -> *const u8 {
                match self {
                    $(Self::$dtype(own) => own.as_ptr().cast()),*
                }
            }

            fn start_mut(&mut self) -> *mut u8 {
                match self {
                    $(Self::$dtype(own) => own.as_mut_ptr().cast()),*
                }
            }

            unsafe fn set_len(&mut self, count: usize) {
                match self {
                    // SAFETY: the caller's promise.
                    $(Self::$dtype(own) => unsafe { own.set_len(count) }),*
                }
            }
        }

        /// Evaluates an expression with `T` as the [`Element`] of a [`DType`] that is known only at run time.
        ///
        /// ```
        /// let dtype = primfuse::DType::I16;
        /// assert_eq!(primfuse::with_element!(dtype, T => size_of::<T>()), 2);
        /// ```
        #[macro_export]
        macro_rules! with_element {
            ($own:expr, $alias:ident => $body:expr) => {
                match $own {
                    $($crate::DType::$dtype => {
                        #[allow(unused_imports, reason = "only the 16-bit floats need it")]
                        use $crate::{bf16, f16};
                        type $alias = $type;
                        $body
                    })*
                }
            };
        }
    };
}
elements!(Bool bool, U8 u8, I8 i8, I16 i16, I32 i32, I64 i64, F16 f16, BF16 bf16, F32 f32, F64 f64);

/// A tensor that owns its elements, in row-major order.
///
/// ```
/// let tensor = primfuse::Tensor::new(vec![1i64, 2, 3, 4, 5, 6], &[2, 3])?;
/// assert_eq!(tensor.as_slice::<i64>()?[3], 4);
/// assert!(tensor.as_slice::<f32>().is_err());
/// # Ok::<(), primfuse::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    elements: Elements,
    shape: smallvec::SmallVec<[usize; 6]>,
}

impl Tensor {
    /// Fails unless the shape has as many elements.
    pub fn new<T: Element>(elements: Vec<T>, shape: &[usize]) -> Result<Self> {
        View::new(&elements, shape)?;
        Ok(Self { elements: T::store(elements), shape: shape.into() })
    }

    pub fn dtype(&self) -> DType {
        self.elements.dtype()
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Fails if the elements are of another type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        T::borrow(&self.elements).ok_or_else(|| other_type::<T>(self.dtype()))
    }

    /// Fails if the elements are of another type.
    pub fn into_vec<T: Element>(self) -> Result<Vec<T>> {
        let dtype = self.dtype();
        T::take(self.elements).ok_or_else(|| other_type::<T>(dtype))
    }

    /// The elements in the machine's byte order.
    pub fn as_bytes(&self) -> &[u8] {
        let bytes = self.shape.iter().product::<usize>() * self.dtype().bytes();
        // SAFETY: there are that many elements, and none has padding.
        unsafe { std::slice::from_raw_parts(self.elements.start(), bytes) }
    }

    /// A copy of elements in the machine's byte order.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        if count(shape)?.checked_mul(dtype.bytes()) != Some(bytes.len()) {
            return Err(Error::new(
                ErrorKind::Value,
                format!("{} bytes do not make a {dtype}{shape:?}", bytes.len()),
            ));
        }
        let mut blank = Blank::new(dtype, shape.iter().copied())?;
        // SAFETY: it has room for exactly these bytes.
        unsafe {
            blank.start().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Ok(blank.filled())
        }
    }

    /// Rounds float32 to bfloat16, or widens it back. NumPy has no bfloat16, so float32 stands in for it there.
    pub fn recast(self, to: DType) -> Tensor {
        let elements = match (self.elements, to) {
            (Elements::F32(own), DType::BF16) => {
                Elements::BF16(own.into_iter().map(bf16::from_f32).collect())
            }
            (Elements::BF16(own), DType::F32) => Elements::F32(own.into_iter().map(bf16::to_f32).collect()),
            (others, _) => others,
        };
        Tensor { elements, shape: self.shape }
    }

    fn viewed<'a>(&self, data: *mut u8, is_writable: bool) -> View<'a> {
        let shape: Dims = self.shape.iter().map(|&size| size as i64).collect();
        // SAFETY: the callers tie the view to their borrow of the elements.
        unsafe { View::from_raw(self.dtype(), &shape, &row_major(&shape), data, is_writable) }
    }
}

fn other_type<T: Element>(dtype: DType) -> Error {
    Error::new(ErrorKind::Type, format!("the tensor holds {dtype}, not {}", T::DTYPE))
}

impl<'a> From<&'a Tensor> for View<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.viewed(tensor.elements.start().cast_mut(), false)
    }
}

/// For an input that the program writes to.
impl<'a> From<&'a mut Tensor> for View<'a> {
    fn from(tensor: &'a mut Tensor) -> Self {
        let data = tensor.elements.start_mut();
        tensor.viewed(data, true)
    }
}

/// A tensor whose elements are yet to be written.
pub(crate) struct Blank(Tensor);

impl Blank {
    pub fn new(dtype: DType, shape: impl Iterator<Item = usize>) -> Result<Self> {
        let shape: smallvec::SmallVec<_> = shape.collect();
        let failure = || Error::new(ErrorKind::OutOfMemory, format!("cannot allocate a {dtype}{shape:?}"));
        Ok(Self(Tensor { elements: Elements::with_room(dtype, count(&shape)?).ok_or_else(failure)?, shape }))
    }

    pub fn start(&mut self) -> *mut u8 {
        self.0.elements.start_mut()
    }

    /// # Safety
    /// Every element has been written.
    pub unsafe fn filled(mut self) -> Tensor {
        let count = self.0.shape.iter().product();
        // SAFETY: the caller's promise. A file may hold any byte as a bool, but Rust allows only 0 and 1.
        unsafe {
            if self.0.dtype() == DType::Bool {
                std::slice::from_raw_parts_mut(self.start(), count)
                    .iter_mut()
                    .for_each(|byte| *byte = (*byte).min(1));
            }
            self.0.elements.set_len(count);
        }
        self.0
    }
}
