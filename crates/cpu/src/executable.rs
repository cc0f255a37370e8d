//! A compiled plan, and the loop that runs its steps.
#![allow(unsafe_code)]

use std::ptr;

use primfuse_ir::{Error, ErrorKind, Program, Result, Size};
use primfuse_schedule::{Buffer, BufferId, Kernel, Place, Plan, Step, Target};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::Isa;
use crate::code::Code;
use crate::launch::{CompiledKernel, Launch};
use crate::memory::{Memory, prefer_huge_pages};
use crate::perf;
use crate::pool::{self, Pool};
use crate::routine::{self, Invocation};
use crate::vectorize::{Argument, vectorize};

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
    /// Asked before each step, also of a loop. An error ends the run.
    fn proceed(&mut self) -> Result<()> {
        Ok(())
    }
    /// This step of the plan starts. Its memory is allocated.
    fn enter(&mut self, _step: usize) {}
    /// The step is over, also if it failed.
    fn leave(&mut self) {}
}

pub struct Executable {
    plan: Plan,
    isa: Isa,
    pub(crate) kernels: Vec<CompiledKernel>,
    /// For each routine, its inner plans.
    pub(crate) routines: Vec<Vec<Executable>>,
    /// For each step, the buffers that it is the first to use, and the last.
    lifetimes: Vec<[Vec<BufferId>; 2]>,
    /// The results and inputs that no step touches.
    untouched: Vec<BufferId>,
}

/// An executable's sizes, for one value of each symbol.
#[derive(Debug)]
pub struct Instance {
    /// By buffer.
    bytes: Vec<usize>,
    launches: Vec<Launch>,
    invocations: Vec<Invocation>,
}

impl Executable {
    pub fn compile(program: &Program, isa: Isa) -> Result<Executable> {
        Self::compile_for(program, isa, isa.target())
    }

    /// Only the interpreter takes vectors of another width than its own.
    pub fn compile_for(program: &Program, isa: Isa, target: Target) -> Result<Executable> {
        assert!(isa == Isa::Portable || target.lanes == isa.target().lanes);
        // Whatever is forked from here on is recognised.
        pool::is_forked();
        Self::of_plan(primfuse_schedule::schedule(program, target), isa)
    }

    pub(crate) fn of_plan(mut plan: Plan, isa: Isa) -> Result<Executable> {
        let kernels: Vec<&Kernel> = plan.kernels().collect();
        let lowered = pool::map_on_new_threads(&kernels, |kernel| vectorize(&plan, kernel));
        let (functions, interfaces): (Vec<_>, Vec<_>) = lowered.into_iter().unzip();
        let kernels = Code::shared(functions, isa)?.into_iter().zip(interfaces);
        let mut kernels: Vec<_> =
            kernels.map(|(code, interface)| CompiledKernel { code, interface }).collect();
        perf::announce(&plan, &kernels)?;
        share_equal_sizes(&mut plan, &mut kernels);
        let routines = plan.routines().map(|own| routine::compile(own, isa)).collect::<Result<_>>()?;

        let mut spans: Vec<Option<[usize; 2]>> = vec![None; plan.buffers.len()];
        let mut remaining = kernels.iter();
        for (number, step) in plan.steps.iter().enumerate() {
            let buffers: Vec<BufferId> = match step {
                Step::Kernel(_) => remaining.next().into_iter().flat_map(CompiledKernel::buffers).collect(),
                Step::Routine(routine) => [&routine.reads[..], &routine.writes].concat(),
            };
            buffers.iter().for_each(|buffer| spans[buffer.0].get_or_insert([number; 2])[1] = number);
        }
        let (mut lifetimes, mut untouched) = (vec![[Vec::new(), Vec::new()]; plan.steps.len()], Vec::new());
        for (buffer, span) in spans.into_iter().enumerate() {
            match (plan.buffers[buffer].place, span) {
                (Place::Scratch, _) | (Place::Temporary, None) => {}
                (_, None) => untouched.push(BufferId(buffer)),
                (_, Some(span)) => (0..2).for_each(|end| lifetimes[span[end]][end].push(BufferId(buffer))),
            }
        }
        Ok(Executable { plan, isa, kernels, routines, lifetimes, untouched })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The plan's guards have to hold for the symbols.
    pub fn instantiate(&self, symbols: &[i64]) -> Result<Instance> {
        let plan = &self.plan;
        if symbols.len() != plan.guards.hints().len() {
            return Err(Error::new(ErrorKind::Internal, "a plan needs one value for each of its symbols"));
        }
        let fixed = &plan.fixed_values(symbols);
        let size = |buffer: &Buffer| match buffer.place {
            Place::Input(_) => 0,
            Place::Result(_) | Place::Temporary | Place::Scratch => {
                (buffer.elements.evaluate(fixed).max(0) as usize).saturating_mul(buffer.dtype.bytes())
            }
        };
        let bytes: Vec<usize> = plan.buffers.iter().map(size).collect();
        let launches = plan.kernels().zip(&self.kernels);
        let launches =
            launches.map(|(kernel, compiled)| compiled.launch(plan, kernel, fixed, &bytes)).collect();
        let invocations = plan.routines().zip(&self.routines);
        let invocations = invocations.map(|(routine, parts)| Invocation::new(plan, routine, parts, symbols));
        Ok(Instance { launches, invocations: invocations.collect::<Result<_>>()?, bytes })
    }

    /// The most bytes that temporaries and results take at once.
    pub fn peak_bytes(&self, instance: &Instance) -> usize {
        let bytes = |buffer: &BufferId| instance.bytes[buffer.0];
        let is_freed = |buffer: &&BufferId| self.plan.buffers[buffer.0].place == Place::Temporary;
        let (mut live, mut peak) = (0usize, 0);
        for [first_uses, last_uses] in &self.lifetimes {
            live = first_uses.iter().map(bytes).fold(live, usize::saturating_add);
            peak = peak.max(live);
            live = last_uses.iter().filter(is_freed).map(bytes).fold(live, usize::saturating_sub);
        }
        peak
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
        let mut live: SmallVec<[_; 8]> =
            buffers.iter().map(|_| (ptr::null_mut(), Memory::default())).collect();
        let (mut kernels, mut routines) = (0.., 0..);
        for (number, (step, [first_uses, last_uses])) in
            self.plan.steps.iter().zip(&self.lifetimes).enumerate()
        {
            host.proceed()?;
            for buffer in first_uses {
                let (address, memory) = &mut live[buffer.0];
                *address = match buffers[buffer.0].place {
                    Place::Input(input) => inputs[input],
                    Place::Result(result) => host.allocate(result)?,
                    Place::Temporary | Place::Scratch => {
                        *memory = Memory::new(instance.bytes[buffer.0])?;
                        memory.start()
                    }
                };
                prefer_huge_pages(*address, instance.bytes[buffer.0]);
            }
            let address = |buffer: BufferId| live[buffer.0].0;
            host.enter(number);
            let outcome = match step {
                Step::Kernel(_) => {
                    let number = kernels.next().expect("it counts on");
                    // SAFETY: the step's buffers are live, with the sizes that the plan was made for.
                    unsafe { self.kernels[number].run(&instance.launches[number], address, host) }
                }
                Step::Routine(own) => {
                    let number = routines.next().expect("it counts on");
                    let [reads, writes]: [Vec<_>; 2] = [&own.reads, &own.writes]
                        .map(|buffers| buffers.iter().copied().map(address).collect());
                    // SAFETY: as above.
                    unsafe { instance.invocations[number].run(&self.routines[number], &reads, &writes, host) }
                }
            };
            host.leave();
            outcome?;
            for buffer in last_uses {
                live[buffer.0].1 = Memory::default();
                if let Place::Input(input) = buffers[buffer.0].place {
                    host.release(input);
                }
            }
        }
        Ok(())
    }
}

/// Layers repeat their sizes. With one copy of each, a new shape reads far less memory to evaluate them.
fn share_equal_sizes(plan: &mut Plan, kernels: &mut [CompiledKernel]) {
    let mut distinct: FxHashSet<Size> = FxHashSet::default();
    let mut share = |size: &mut Size| match distinct.get(size) {
        Some(earlier) => size.clone_from(earlier),
        None => _ = distinct.insert(size.clone()),
    };
    plan.buffers.iter_mut().for_each(|buffer| share(&mut buffer.elements));
    for step in &mut plan.steps {
        if let Step::Kernel(kernel) = step {
            share(&mut kernel.tasks);
            share(&mut kernel.work);
        }
    }
    for argument in kernels.iter_mut().flat_map(|kernel| &mut kernel.interface.arguments) {
        if let Argument::Size(size) = argument {
            share(size);
        }
    }
}
