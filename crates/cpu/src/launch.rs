//! Runs one kernel's tasks, each thread with its own scratch.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use primfuse_ir::{Error, Result};
use primfuse_schedule::{BufferId, Kernel, Place, Plan};
use smallvec::SmallVec;

use crate::code::Code;
use crate::executable::Host;
use crate::memory::{CACHE_LINE, Memory};
use crate::vectorize::{Argument, HEADER, Interface};

/// A thread does not hold on to more scratch than this once a kernel needs much less.
const KEPT_SCRATCH: usize = 16 << 20;

thread_local! {
    static SCRATCH: RefCell<Memory> = RefCell::default();
}

pub(crate) struct CompiledKernel {
    pub code: Arc<Code>,
    pub interface: Interface,
}

/// A kernel's sizes, for one value of each symbol.
#[derive(Debug)]
pub(crate) struct Launch {
    tasks: i64,
    is_large: bool,
    scratch_bytes: usize,
    /// The addresses of buffers other than scratch are filled in by each run.
    arguments: Vec<i64>,
}

impl CompiledKernel {
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        self.interface.arguments.iter().filter_map(|argument| match argument {
            Argument::Buffer(buffer) => Some(*buffer),
            Argument::Size(_) => None,
        })
    }

    /// `bytes` holds the size of each buffer.
    pub fn launch(&self, plan: &Plan, kernel: &Kernel, symbols: &[i64], bytes: &[usize]) -> Launch {
        let mut scratch_bytes = self.interface.reserved;
        let argument = |argument: &Argument| match argument {
            Argument::Size(size) => size.evaluate(symbols),
            Argument::Buffer(buffer) if plan.buffers[buffer.0].place == Place::Scratch => {
                let start = scratch_bytes.next_multiple_of(CACHE_LINE);
                scratch_bytes = start + bytes[buffer.0];
                start as i64
            }
            Argument::Buffer(_) => 0,
        };
        let arguments = self.interface.arguments.iter().map(argument).collect();
        let is_large = kernel.work.evaluate(symbols) >= Kernel::PARALLEL_WORK;
        Launch { tasks: kernel.tasks.evaluate(symbols), is_large, scratch_bytes, arguments }
    }

    /// # Safety
    /// The launch is this kernel's. `address` is null for scratch, and otherwise gives live buffers of their
    /// planned sizes.
    pub unsafe fn run(
        &self,
        launch: &Launch,
        address: impl Fn(BufferId) -> *mut u8,
        host: &mut dyn Host,
    ) -> Result<()> {
        let argument = |(argument, value): (&Argument, &i64)| match argument {
            Argument::Buffer(buffer) => value + address(*buffer).expose_provenance() as i64,
            Argument::Size(_) => *value,
        };
        let arguments: SmallVec<[i64; 32]> =
            self.interface.arguments.iter().zip(&launch.arguments).map(argument).collect();
        let checks = &self.interface.checks;
        let (failed_check, failure) = (AtomicUsize::new(checks.len()), OnceLock::new());
        let work = |tasks: Range<i64>, is_first: bool| {
            // SAFETY: the caller's promise. Different tasks write different elements.
            match unsafe { self.run_tasks(&arguments, launch.scratch_bytes, tasks, is_first) } {
                Ok(None) => {}
                Ok(Some(check)) => _ = failed_check.fetch_min(check, Relaxed),
                Err(error) => _ = failure.set(error),
            }
        };
        if launch.is_large {
            let pool = host.pool();
            host.detach(&mut || pool.share(launch.tasks, &work));
        } else {
            work(0..launch.tasks, true);
        }
        let failed_check = checks.get(failed_check.into_inner()).map(|error| Error::clone(error));
        failure.into_inner().or(failed_check).map_or(Ok(()), Err)
    }

    /// Gives the first check that failed.
    unsafe fn run_tasks(
        &self,
        arguments: &[i64],
        scratch_bytes: usize,
        tasks: Range<i64>,
        is_first: bool,
    ) -> Result<Option<usize>> {
        let checks = self.interface.checks.len();
        SCRATCH.with_borrow_mut(|scratch| {
            if !scratch.holds(scratch_bytes)
                || scratch.holds(KEPT_SCRATCH.max(scratch_bytes.saturating_mul(2)))
            {
                *scratch = Memory::new(scratch_bytes)?;
            }
            let status = scratch.start().cast::<usize>();
            let [arguments, scratch] = [arguments.as_ptr().expose_provenance(), status.expose_provenance()]
                .map(|address| address as i64);
            // SAFETY: the scratch is aligned and large enough. The rest is the caller's promise.
            let status = unsafe {
                if is_first {
                    status.cast::<u8>().write_bytes(0, HEADER);
                }
                status.write(checks);
                self.code.call([arguments, scratch, tasks.start, tasks.end]);
                status.read()
            };
            Ok((status < checks).then_some(status))
        })
    }
}
