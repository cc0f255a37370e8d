//! Buffers between guard pages, so that an access out of bounds is a crash.

use std::ffi::c_int;
use std::{io, ptr, slice};

use primfuse_ir::{DType, Literal};

/// A multiple of every page size.
const GUARD: usize = 1 << 16;

/// The end of a buffer that touches its guard page.
#[derive(Clone, Copy, Debug)]
pub enum Edge {
    Start,
    End,
}

pub struct Buffer {
    mapping: *mut u8,
    /// The bytes between the two guards.
    capacity: usize,
    start: *mut u8,
    count: usize,
    width: usize,
}

impl Buffer {
    pub fn new(dtype: DType, elements: &[Literal], edge: Edge) -> Buffer {
        let (count, width) = (elements.len(), dtype.bytes());
        let capacity = (count * width).next_multiple_of(GUARD);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping disturbs nothing.
        let mapping =
            unsafe { libc::mmap(ptr::null_mut(), capacity + 2 * GUARD, libc::PROT_NONE, flags, -1, 0) };
        assert_ne!(mapping, libc::MAP_FAILED, "{}", io::Error::last_os_error());
        let mapping = mapping.cast::<u8>();
        let start = mapping.wrapping_add(match edge {
            Edge::Start => GUARD,
            Edge::End => GUARD + capacity - count * width,
        });
        let buffer = Buffer { mapping, capacity, start, count, width };
        buffer.protect(libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: these bytes lie between the guards, and were just made writable.
        let bytes = unsafe { slice::from_raw_parts_mut(start, count * width) };
        for (slot, element) in bytes.chunks_exact_mut(width).zip(elements) {
            slot.copy_from_slice(&element.bits().to_le_bytes()[..width]);
        }
        buffer
    }

    pub fn pointer(&self, offset: usize) -> *mut u8 {
        self.start.wrapping_add(offset * self.width)
    }

    pub fn protect(&self, access: c_int) {
        // qemu refuses an empty range.
        if self.capacity == 0 {
            return;
        }
        // SAFETY: the range is in this buffer's mapping, and no reference to it is alive.
        let status = unsafe { libc::mprotect(self.mapping.add(GUARD).cast(), self.capacity, access) };
        assert_eq!(status, 0, "{}", io::Error::last_os_error());
    }

    /// The bits of each element.
    pub fn into_bits(self) -> Vec<u64> {
        self.protect(libc::PROT_READ);
        // SAFETY: these bytes lie between the guards, and were just made readable.
        let bytes = unsafe { slice::from_raw_parts(self.start, self.count * self.width) };
        let bits = |element: &[u8]| element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        bytes.chunks_exact(self.width).map(bits).collect()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the mapping is this buffer's own.
        unsafe { libc::munmap(self.mapping.cast(), self.capacity + 2 * GUARD) };
    }
}
