//! The tensors that a program owns: mapped from its file, or copied from there if it writes to them.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::collections::BTreeSet;

use primfuse_cpu::Memory;
use primfuse_ir::Result;
use primfuse_pt2::Mapped;

use crate::host::Layout;
use crate::view::row_major;
use crate::{Tensor, View};

pub(crate) struct Weight {
    pub name: String,
    pub layout: Layout,
    pub data: *mut u8,
    /// Whether the program may write to its storage.
    pub is_state: bool,
    pub is_in_state_dict: bool,
    /// Where it is read from, if that is the file.
    mapped: Option<primfuse_pt2::Weight>,
}

#[derive(Default)]
pub(crate) struct Weights {
    pub tensors: Vec<Weight>,
    /// Storages with their copies, and whether those are state.
    copies: Vec<(Mapped, Memory, *mut u8, bool)>,
    owned: Vec<Tensor>,
}

// SAFETY: the pointers are into memory that this owns. `Program` writes through them only under its lock.
unsafe impl Send for Weights {}
// SAFETY: as above.
unsafe impl Sync for Weights {}

impl Weights {
    /// `written` holds the numbers of those that may change.
    pub fn mapped(saved: Vec<primfuse_pt2::Weight>, written: &BTreeSet<usize>) -> Result<Self> {
        let storages = written.iter().filter_map(|&number| saved.get(number));
        let states: BTreeSet<*const u8> = storages.map(|weight| weight.storage.as_ptr()).collect();
        let mut weights = Self::default();
        for weight in saved {
            let is_state = states.contains(&weight.storage.as_ptr());
            // Only a file that was zipped again by another program has unaligned entries.
            let is_copied = is_state || weight.storage.as_ptr().addr() % weight.dtype.bytes() != 0;
            let storage = if is_copied {
                weights.copy_of(&weight.storage, is_state)?
            } else {
                weight.storage.as_ptr().cast_mut()
            };
            weights.tensors.push(Weight {
                name: weight.name.clone(),
                layout: Layout {
                    dtype: weight.dtype,
                    shape: weight.shape.clone(),
                    strides: weight.strides.clone(),
                },
                data: storage.wrapping_add(weight.bytes.start),
                is_state,
                is_in_state_dict: weight.is_in_state_dict,
                mapped: (!is_copied).then_some(weight),
            });
        }
        Ok(weights)
    }

    fn copy_of(&mut self, storage: &Mapped, is_state: bool) -> Result<*mut u8> {
        if let Some(earlier) = self.copies.iter().find(|copy| std::ptr::eq(&*copy.0, &**storage)) {
            return Ok(earlier.2);
        }
        let mut memory = Memory::new(storage.len())?;
        let start = memory.start();
        self.copies.push((storage.clone(), memory, start, is_state));
        // SAFETY: the memory is new, and as long as the storage.
        unsafe { fill(storage, start) };
        Ok(start)
    }

    pub fn push(&mut self, name: String, mut tensor: Tensor, is_state: bool) {
        let View { dtype, shape, strides, data, .. } = (&mut tensor).into();
        let layout = Layout { dtype, shape: shape.into_vec(), strides: strides.into_vec() };
        self.tensors.push(Weight { name, layout, data, is_state, is_in_state_dict: true, mapped: None });
        self.owned.push(tensor);
    }

    /// Whether another weight lies within the span of this one.
    pub fn is_shared(&self, weight: &Weight) -> bool {
        let span = |own: &Weight| own.data.addr()..own.data.addr() + own.layout.span();
        let meets = |other: &&Weight| {
            span(other).start.max(span(weight).start) < span(other).end.min(span(weight).end)
        };
        self.tensors.iter().filter(meets).count() > 1
    }

    /// Gives the state the contents that it has in the file.
    ///
    /// # Safety
    /// Nothing else uses the state meanwhile.
    pub unsafe fn reset(&self) {
        // SAFETY: the caller's promise. Each copy is as long as its storage.
        self.copies
            .iter()
            .filter(|copy| copy.3)
            .for_each(|(storage, _, start, _)| unsafe { fill(storage, *start) });
    }
}

unsafe fn fill(storage: &Mapped, copy: *mut u8) {
    // SAFETY: the caller has room for it.
    unsafe { copy.copy_from_nonoverlapping(storage.as_ptr(), storage.len()) };
    storage.evict(0..storage.len());
}

impl Weight {
    /// The bytes of a weight that is no state, in row-major order.
    pub fn elements(&self) -> Cow<'_, [u8]> {
        assert!(!self.is_state, "a call may be writing to state");
        let (Layout { dtype, shape, strides }, span) = (&self.layout, self.layout.span());
        if span == 0 {
            return Cow::default();
        }
        // SAFETY: the layout lies within memory that the weights own, and that nothing writes to.
        let memory = unsafe { std::slice::from_raw_parts(self.data, span) };
        if strides[..] == row_major(shape)[..] {
            return memory.into();
        }
        let element = |number: i64| {
            let digits = shape.iter().zip(strides).rev();
            let (_, place) = digits.fold((number, 0), |(rest, place), (size, stride)| {
                (rest / size, place + rest % size * stride)
            });
            &memory[place as usize * dtype.bytes()..][..dtype.bytes()]
        };
        (0..shape.iter().product()).flat_map(element).copied().collect()
    }

    /// Lets go of its pages, which come back from the file if it is read again.
    pub fn evict(&self) {
        self.mapped.iter().for_each(|own| own.storage.evict(own.bytes.clone()));
    }
}
