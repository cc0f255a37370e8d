//! Tensors that borrow the caller's memory.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use primfuse_aten::MAX_RANK;
use primfuse_ir::{DType, Error, ErrorKind, Extents, Result};

use crate::Element;

pub(crate) type Dims = smallvec::SmallVec<[i64; 6]>;

/// A tensor over borrowed elements, which a program reads where they lie.
///
/// ```
/// use primfuse::View;
///
/// let elements = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
/// let matrix = View::new(&elements, &[2, 3])?;
/// let transposed = View::strided(&elements, &[3, 2], &[1, 3])?;
/// assert!(View::new(&elements, &[4, 2]).is_err());
/// # Ok::<(), primfuse::Error>(())
/// ```
#[derive(Debug)]
pub struct View<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: Dims,
    pub(crate) strides: Dims,
    pub(crate) data: *mut u8,
    pub(crate) is_writable: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: it stands for a slice of plain numbers, and is never written through a shared reference.
unsafe impl Send for View<'_> {}

fn signed(sizes: &[usize]) -> Dims {
    sizes.iter().map(|&size| size.try_into().unwrap_or(i64::MAX)).collect()
}

pub(crate) fn count(shape: &[usize]) -> Result<usize> {
    if shape.len() > MAX_RANK {
        return Err(Error::new(
            ErrorKind::Value,
            format!("a tensor has more dims than the limit of {MAX_RANK}"),
        ));
    }
    Extents::check_product(signed(shape)).map(|()| shape.iter().product())
}

pub(crate) fn row_major(shape: &[i64]) -> Dims {
    (0..shape.len()).map(|dim| shape[dim + 1..].iter().map(|&size| size.max(1)).product()).collect()
}

impl<'a> View<'a> {
    /// The elements in row-major order. Fails unless the shape has as many.
    pub fn new<T: Element>(elements: &'a [T], shape: &[usize]) -> Result<Self> {
        Self::dense(elements.as_ptr().cast_mut(), elements.len(), shape, false)
    }

    /// The same for an input that the program writes to.
    pub fn new_mut<T: Element>(elements: &'a mut [T], shape: &[usize]) -> Result<Self> {
        Self::dense(elements.as_mut_ptr(), elements.len(), shape, true)
    }

    fn dense<T: Element>(data: *mut T, length: usize, shape: &[usize], is_writable: bool) -> Result<Self> {
        if count(shape)? != length {
            return Err(Error::new(
                ErrorKind::Value,
                format!("{length} elements do not make the shape {shape:?}"),
            ));
        }
        let shape = signed(shape);
        // SAFETY: the shape covers the slice exactly.
        Ok(unsafe { Self::from_raw(T::DTYPE, &shape, &row_major(&shape), data.cast(), is_writable) })
    }

    /// Strides count elements. Fails if they reach past the slice.
    pub fn strided<T: Element>(elements: &'a [T], shape: &[usize], strides: &[usize]) -> Result<Self> {
        let reach = |(size, stride): (&usize, &usize)| (size - 1).saturating_mul(*stride);
        let fits = count(shape)? == 0
            || shape.iter().zip(strides).map(reach).fold(0, usize::saturating_add) < elements.len();
        if shape.len() != strides.len() || !fits {
            let message = format!(
                "the shape {shape:?} with strides {strides:?} does not fit {} elements",
                elements.len()
            );
            return Err(Error::new(ErrorKind::Value, message));
        }
        // SAFETY: the last element is within the slice.
        Ok(unsafe {
            Self::from_raw(
                T::DTYPE,
                &signed(shape),
                &signed(strides),
                elements.as_ptr().cast_mut().cast(),
                false,
            )
        })
    }

    /// For elements that another library holds.
    ///
    /// # Safety
    /// There is a stride for each size, and none of either is negative. Strides count elements. For `'a`, the elements
    /// are aligned and readable, and nothing else writes to them. If `is_writable`, they are writable too.
    pub unsafe fn from_raw(
        dtype: DType,
        shape: &[i64],
        strides: &[i64],
        data: *mut u8,
        is_writable: bool,
    ) -> Self {
        Self { dtype, shape: shape.into(), strides: strides.into(), data, is_writable, borrow: PhantomData }
    }
}
