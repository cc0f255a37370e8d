//! Memory for temporaries, scratch and results.

use std::mem::MaybeUninit;

use primfuse_ir::{Error, ErrorKind, Result};

pub(crate) const CACHE_LINE: usize = 64;

/// Uninitialised bytes that start on a cache line.
#[derive(Default)]
pub struct Memory(Vec<MaybeUninit<u8>>);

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

/// Asks for huge pages under a large buffer that is about to be written whole. The allocator often takes such
/// memory fresh from the system, and faulting it in by small pages would take longer than the kernel does.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(crate) fn prefer_huge_pages(start: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let lead = start.align_offset(HUGE_PAGE);
    if bytes >= 2 * HUGE_PAGE {
        // SAFETY: the advice changes no contents, and it does no harm if it is refused.
        unsafe {
            libc::madvise(
                start.wrapping_add(lead).cast(),
                (bytes - lead) / HUGE_PAGE * HUGE_PAGE,
                libc::MADV_HUGEPAGE,
            );
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn prefer_huge_pages(_: *mut u8, _: usize) {}
