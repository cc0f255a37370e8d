//! Conversions from and to `ndarray`, none of which copies.
#![allow(unsafe_code)]

use ndarray::{Array, ArrayD, ArrayView, ArrayViewMut, Dimension};
use primfuse_ir::{Error, ErrorKind, Result};

use crate::view::Dims;
use crate::{Element, Tensor, View};

/// # Safety
/// As for [`View::from_raw`], but that strides may be negative.
unsafe fn view<'a, T: Element>(
    shape: &[usize],
    strides: &[isize],
    data: *mut T,
    is_writable: bool,
) -> Result<View<'a>> {
    if shape.iter().zip(strides).any(|(&size, &stride)| size > 1 && stride < 0) {
        return Err(Error::new(
            ErrorKind::Value,
            "the array has a reversed axis. Pass as_standard_layout() of it",
        ));
    }
    let sizes: Dims = shape.iter().map(|&size| size as i64).collect();
    let strides: Dims = strides.iter().map(|&stride| stride.max(0) as i64).collect();
    // SAFETY: the caller's promise.
    Ok(unsafe { View::from_raw(T::DTYPE, &sizes, &strides, data.cast(), is_writable) })
}

/// Fails if an axis is reversed.
///
/// ```
/// use ndarray::{ArrayD, array};
/// use primfuse::{Program, View};
///
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples")).unwrap();
/// let program = Program::load("classifier.pt2")?;
/// let features = array![[0.0f32, 1.0], [2.0, 3.0], [4.0, 5.0], [6.0, 7.0]];
/// let outputs = program.run([View::try_from(features.t())?])?;
/// let probabilities: ArrayD<f32> = outputs.into_tensor("probabilities")?.try_into()?;
/// assert_eq!(probabilities.shape(), [2, 3]);
/// # Ok::<(), primfuse::Error>(())
/// ```
impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for View<'a> {
    type Error = Error;
    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self> {
        // SAFETY: the array borrows its elements for `'a`.
        unsafe { view(array.shape(), array.strides(), array.as_ptr().cast_mut(), false) }
    }
}

impl<'a, T: Element, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for View<'a> {
    type Error = Error;
    fn try_from(mut array: ArrayViewMut<'a, T, D>) -> Result<Self> {
        let data = array.as_mut_ptr();
        // SAFETY: the array alone borrows its elements for `'a`.
        unsafe { view(array.shape(), array.strides(), data, true) }
    }
}

/// Fails if the elements are of another type, or the number of dims differs.
impl<T: Element, D: Dimension> TryFrom<Tensor> for Array<T, D> {
    type Error = Error;
    fn try_from(tensor: Tensor) -> Result<Self> {
        let shape = tensor.shape().to_vec();
        let array =
            ArrayD::from_shape_vec(&shape[..], tensor.into_vec()?).and_then(ArrayD::into_dimensionality);
        array.map_err(|_| {
            Error::new(
                ErrorKind::Value,
                format!("the shape {shape:?} has another number of dims than the array"),
            )
        })
    }
}
