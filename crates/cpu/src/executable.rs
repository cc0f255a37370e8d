//! A compiled plan, and the loop that runs its kernels.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use primfuse_ir::{Error, ErrorKind, Program, Result};
use primfuse_schedule::{Buffer, BufferId, Kernel, Place, Plan};

use crate::code::{Code, Isa};
use crate::memory::{CACHE_LINE, Memory, prefer_huge_pages};
use crate::pool::{self, Pool};
use crate::vectorize::{Argument, HEADER, Interface, vectorize};

/// What a run needs from the program that it is embedded in.
pub trait Host {
    /// Memory for a fresh result. Asked once for each, just before it is first written.
    fn allocate(&mut self, result: usize) -> Result<*mut u8>;
    /// This parameter will not be used again.
    fn release(&mut self, input: usize);
    /// Asked before each kernel that is large enough for threads.
    fn pool(&mut self) -> Pool;
    /// Has to call `work`, which runs such a kernel. A host can let go of its locks meanwhile.
    fn detach(&mut self, work: &mut (dyn FnMut() + Send));
}

pub struct Executable {
    plan: Plan,
    steps: Vec<Step>,
    /// The results and inputs that no kernel touches.
    untouched: Vec<BufferId>,
}

struct Step {
    code: Arc<Code>,
    arguments: Vec<Argument>,
    checks: Vec<Arc<Error>>,
    reserved: usize,
    first_uses: Vec<BufferId>,
    last_uses: Vec<BufferId>,
}

/// An executable's sizes, for one value of each symbol.
#[derive(Debug)]
pub struct Instance {
    /// By buffer.
    bytes: Vec<usize>,
    launches: Vec<Launch>,
}

#[derive(Debug)]
struct Launch {
    tasks: i64,
    is_large: bool,
    scratch_bytes: usize,
    /// The addresses of buffers other than scratch are filled in by each run.
    arguments: Vec<i64>,
}

impl Executable {
    pub fn compile(program: &Program, isa: Isa) -> Result<Executable> {
        // Whatever is forked from here on is recognised.
        pool::is_forked();
        let plan = primfuse_schedule::schedule(program)?;
        let mut steps = Vec::with_capacity(plan.kernels.len());
        let mut lifetimes: Vec<Option<(usize, usize)>> = vec![None; plan.buffers.len()];
        let lowered = pool::map_on_new_threads(&plan.kernels, |kernel| vectorize(&plan, kernel));
        let (functions, interfaces): (Vec<_>, Vec<_>) = lowered.into_iter().unzip();
        for (number, (code, interface)) in
            Code::shared(functions, isa)?.into_iter().zip(interfaces).enumerate()
        {
            let Interface { arguments, checks, reserved } = interface;
            for argument in &arguments {
                if let Argument::Buffer(buffer) = argument {
                    lifetimes[buffer.0].get_or_insert((number, number)).1 = number;
                }
            }

            steps.push(Step {
                code,
                arguments,
                checks,
                reserved,
                first_uses: Vec::new(),
                last_uses: Vec::new(),
            });
        }
        let mut untouched = Vec::new();
        for (buffer, lifetime) in lifetimes.into_iter().enumerate() {
            match (plan.buffers[buffer].place, lifetime) {
                (Place::Scratch, _) | (Place::Temporary, None) => {}
                (_, None) => untouched.push(BufferId(buffer)),
                (_, Some((first, last))) => {
                    steps[first].first_uses.push(BufferId(buffer));
                    steps[last].last_uses.push(BufferId(buffer));
                }
            }
        }
        Ok(Executable { plan, steps, untouched })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The plan's guards have to hold for the symbols.
    pub fn instantiate(&self, symbols: &[i64]) -> Result<Instance> {
        if symbols.len() != self.plan.guards.hints().len() {
            return Err(Error::new(ErrorKind::Internal, "a plan needs one value for each of its symbols"));
        }
        let symbols = &self.plan.fixed_values(symbols);
        let size = |buffer: &Buffer| match buffer.place {
            Place::Input(_) => 0,
            Place::Result(_) | Place::Temporary | Place::Scratch => {
                (buffer.elements.evaluate(symbols).max(0) as usize).saturating_mul(buffer.dtype.bytes())
            }
        };
        let bytes: Vec<usize> = self.plan.buffers.iter().map(size).collect();
        let launch = |(kernel, step): (&Kernel, &Step)| {
            let mut scratch_bytes = step.reserved;
            let argument = |argument: &Argument| match argument {
                Argument::Size(size) => size.evaluate(symbols),
                Argument::Buffer(buffer) if self.plan.buffers[buffer.0].place == Place::Scratch => {
                    let start = scratch_bytes.next_multiple_of(CACHE_LINE);
                    scratch_bytes = start + bytes[buffer.0];
                    start as i64
                }
                Argument::Buffer(_) => 0,
            };
            let arguments = step.arguments.iter().map(argument).collect();
            let is_large = kernel.work.evaluate(symbols) >= Kernel::PARALLEL_WORK;
            Launch { tasks: kernel.tasks.evaluate(symbols), is_large, scratch_bytes, arguments }
        };
        let launches = self.plan.kernels.iter().zip(&self.steps).map(launch).collect();
        Ok(Instance { bytes, launches })
    }

    /// # Safety
    /// The instance is this executable's, for symbols that satisfy its guards. Each input points to the first
    /// element of a tensor with the program's dtype, shape and strides, which stays valid until it is
    /// released, and is writable if it is a destination. The same holds for what the host allocates.
    pub unsafe fn run(&self, instance: &Instance, inputs: &[*mut u8], host: &mut dyn Host) -> Result<()> {
        let buffers = &self.plan.buffers;
        for buffer in &self.untouched {
            match buffers[buffer.0].place {
                Place::Input(input) => host.release(input),
                Place::Result(result) => _ = host.allocate(result)?,
                Place::Temporary | Place::Scratch => {}
            }
        }
        let mut live: Vec<(i64, Memory)> = buffers.iter().map(|_| <_>::default()).collect();
        let mut arguments = Vec::new();
        for (step, launch) in self.steps.iter().zip(&instance.launches) {
            for buffer in &step.first_uses {
                let (address, memory) = &mut live[buffer.0];
                let start = match buffers[buffer.0].place {
                    Place::Input(input) => inputs[input],
                    Place::Result(result) => host.allocate(result)?,
                    Place::Temporary | Place::Scratch => {
                        *memory = Memory::new(instance.bytes[buffer.0])?;
                        memory.start()
                    }
                };
                prefer_huge_pages(start, instance.bytes[buffer.0]);
                *address = start.expose_provenance() as i64;
            }
            arguments.clear();
            arguments.extend(step.arguments.iter().zip(&launch.arguments).map(|(argument, value)| {
                match argument {
                    Argument::Buffer(buffer) => value + live[buffer.0].0,
                    Argument::Size(_) => *value,
                }
            }));
            let (failed_check, failure) = (AtomicUsize::new(step.checks.len()), OnceLock::new());
            let work = |tasks: Range<i64>, is_first: bool| {
                // SAFETY: the arguments describe live buffers of the sizes that the plan was made for, and
                // different tasks write different elements.
                match unsafe { step.run(&arguments, launch.scratch_bytes, tasks, is_first) } {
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
            let failed_check = step.checks.get(failed_check.into_inner()).map(|error| Error::clone(error));
            failure.into_inner().or(failed_check).map_or(Ok(()), Err)?;
            for buffer in &step.last_uses {
                live[buffer.0] = <_>::default();
                if let Place::Input(input) = buffers[buffer.0].place {
                    host.release(input);
                }
            }
        }
        Ok(())
    }
}

/// A thread does not hold on to more scratch than this once a kernel needs much less.
const KEPT_SCRATCH: usize = 16 << 20;

thread_local! {
    static SCRATCH: RefCell<Memory> = RefCell::default();
}

impl Step {
    /// Gives the first check that failed.
    unsafe fn run(
        &self,
        arguments: &[i64],
        scratch_bytes: usize,
        tasks: Range<i64>,
        is_first: bool,
    ) -> Result<Option<usize>> {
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
                status.write(self.checks.len());
                self.code.call([arguments, scratch, tasks.start, tasks.end]);
                status.read()
            };
            Ok((status < self.checks.len()).then_some(status))
        })
    }
}
