//! Sizes that depend on elements.
//!
//! Tracing stops at the first such size that it has not been told, and the program only measures it. The caller
//! runs that, and decomposes the graph again with the outputs as further inputs.

use std::cell::RefCell;

use primfuse_ir::{DType, Result, Size, Value};

use crate::error::bail;
use crate::item::{FromItem, Item};
use crate::scalar::Scalar;
use crate::tensor::Tensor;
use crate::{Input, Site};

#[derive(Default)]
struct Measurements {
    /// The outputs of earlier measurements.
    told: Vec<(Site, Vec<Item>)>,
    next: Site,
    used: Vec<(Value, Size)>,
    /// The outputs of the measurement that tracing stopped at.
    pending: Option<(Site, Vec<Item>)>,
}

thread_local! {
    static MEASUREMENTS: RefCell<Measurements> = RefCell::default();
}

/// Takes note of the measurements among the inputs.
pub fn reset(inputs: &[Input], items: &[Item]) {
    let mut told: Vec<(Site, Vec<Item>)> = Vec::new();
    for (input, item) in inputs.iter().zip(items) {
        if let Input::Measured(site, _) = input {
            told.push((*site, Vec::new()));
        }
        told.last_mut().into_iter().for_each(|(_, outputs)| outputs.push(item.clone()));
    }
    MEASUREMENTS.set(Measurements { told, ..Measurements::default() });
}

pub fn enter_call() {
    MEASUREMENTS.with_borrow_mut(|all| all.next = Site(((all.next.0 >> 32) + 1) << 32));
}

pub fn take_pending() -> Option<(Site, Vec<Item>)> {
    MEASUREMENTS.with_borrow_mut(|all| all.pending.take())
}

/// The integer in a tensor with one element, as a size. The error has to be passed on.
///
/// Whatever is needed both for the number and afterwards is computed twice, unless it is among `kept`, which are
/// given back as they were.
pub fn measure<const N: usize>(number: Tensor, kept: [Tensor; N]) -> Result<(Size, [Tensor; N])> {
    let number = Scalar::of(number.reshape(&[]).to(DType::I64));
    let value = number.value();
    let (site, earlier, told) = MEASUREMENTS.with_borrow_mut(|all| {
        all.next.0 += 1;
        let earlier = all.used.iter().find(|used| used.0 == value).map(|used| used.1.clone());
        (all.next, earlier, all.told.iter().find(|told| told.0 == all.next).map(|told| told.1.clone()))
    });
    if let Some(size) = number.as_size().or(earlier) {
        return Ok((size, kept));
    }
    let Some([Item::Int(size), tensors @ ..]) = told.as_deref() else {
        let flat = kept.map(|tensor| Item::Tensor(tensor.reshape(&[tensor.numel()]).contiguous()));
        let outputs = [Item::Tensor(*number)].into_iter().chain(flat).collect();
        MEASUREMENTS.with_borrow_mut(|all| all.pending = Some((site, outputs)));
        bail!(Internal, "a size is needed before it is measured");
    };
    MEASUREMENTS.with_borrow_mut(|all| all.used.push((value, size.clone())));
    let flat = <[Tensor; N]>::from_item(Item::List(tensors.to_vec()))?;
    Ok((size.clone(), std::array::from_fn(|n| flat[n].reshape(&kept[n].shape()))))
}
