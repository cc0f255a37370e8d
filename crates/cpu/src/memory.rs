//! Uninitialised memory for temporaries and scratch.

use std::mem::MaybeUninit;

use primfuse_ir::{Error, ErrorKind, Result};

pub(crate) const CACHE_LINE: usize = 64;

/// Starts on a cache line.
#[derive(Default)]
pub(crate) struct Memory(Vec<MaybeUninit<u8>>);

impl Memory {
    pub fn new(bytes: usize) -> Result<Memory> {
        let mut memory = Vec::new();
        // Aligning by hand keeps to the allocator's fast path, and lets it reuse freed blocks exactly.
        let failure = |_| Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {bytes} bytes"));
        memory.try_reserve_exact(bytes.saturating_add(CACHE_LINE)).map_err(failure)?;
        Ok(Memory(memory))
    }

    pub fn holds(&self, bytes: usize) -> bool {
        self.0.capacity() >= bytes.saturating_add(CACHE_LINE)
    }

    pub fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast::<u8>().map_addr(|address| address.next_multiple_of(CACHE_LINE))
    }
}
