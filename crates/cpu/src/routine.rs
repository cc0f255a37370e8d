//! Runs the steps of a plan that are not kernels: sorts, branches and loops.
#![allow(unsafe_code)]

use std::ops::Range;
use std::{ptr, slice};

use primfuse_ir::{DType, Error, ErrorKind, Result};
use primfuse_schedule::{Kernel, Plan, Routine, RoutineKind};

use crate::Isa;
use crate::executable::{Executable, Host, Instance};
use crate::pool::Pool;
use crate::sort::{Key, sort_rows};

/// Roughly how many additions it costs to sort one element.
const SORT_COST: i64 = 100;

/// The executable of each of the routine's plans.
pub(crate) fn compile(routine: &Routine, isa: Isa) -> Result<Vec<Executable>> {
    routine.plans().iter().map(|plan| Executable::of_plan(plan.clone(), isa)).collect()
}

/// A routine's sizes, for one value of each symbol.
#[derive(Debug)]
pub(crate) enum Invocation {
    Sort(Sort),
    If(Vec<Instance>),
    While(Vec<Instance>),
}

#[derive(Debug)]
pub(crate) struct Sort {
    dtype: DType,
    rows: i64,
    length: usize,
    ranks: Range<usize>,
}

impl Invocation {
    pub fn new(plan: &Plan, routine: &Routine, parts: &[Executable], symbols: &[i64]) -> Result<Self> {
        let instances = || parts.iter().map(|part| part.instantiate(symbols)).collect::<Result<_>>();
        Ok(match &routine.kind {
            RoutineKind::Sort { rows, length, start, count } => {
                let [rows, length, start, count] =
                    [rows, length, start, count].map(|size| size.evaluate(symbols));
                let dtype = plan.buffers[routine.reads[0].0].dtype;
                if dtype == DType::I32 && length > 1 << 32 {
                    return Err(Error::new(ErrorKind::Unsupported, "a sorted row is longer than 2^32"));
                }
                let (rows, ranks) =
                    (if count > 0 { rows } else { 0 }, start as usize..(start + count) as usize);
                Invocation::Sort(Sort { dtype, rows, length: length as usize, ranks })
            }
            RoutineKind::If(_) => Invocation::If(instances()?),
            RoutineKind::While(_) => Invocation::While(instances()?),
        })
    }

    /// # Safety
    /// The addresses are those of the routine's buffers, which are live and have their planned sizes.
    pub unsafe fn run(
        &self,
        parts: &[Executable],
        reads: &[*mut u8],
        writes: &[*mut u8],
        host: &mut dyn Host,
    ) -> Result<()> {
        // SAFETY: the caller's promise. Each part was planned for the layouts of these very buffers.
        unsafe {
            match self {
                Invocation::Sort(sort) if sort.dtype == DType::I32 => {
                    sort.run::<i32>(reads[0], writes[0], host)
                }
                Invocation::Sort(sort) => sort.run::<i64>(reads[0], writes[0], host),
                Invocation::If(instances) => {
                    let side = usize::from(reads[0].read() == 0);
                    parts[side].run(&instances[side], &reads[1..], &mut Inner { host, results: writes })?;
                }
                Invocation::While(instances) => {
                    let mut goes_on = 0;
                    let flag = &raw mut goes_on;
                    let mut inner = Inner { host, results: &[flag] };
                    while parts[0].run(&instances[0], reads, &mut inner).map(|()| flag.read() != 0)? {
                        parts[1].run(&instances[1], reads, &mut inner)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Sort {
    unsafe fn run<K: Key>(&self, keys: *mut u8, positions: *mut u8, host: &mut dyn Host) {
        let [keys, positions] = [keys, positions].map(<*mut u8>::expose_provenance);
        let work = |rows: Range<i64>, _| {
            let (first, count, width) = (rows.start as usize, rows.count(), self.ranks.len());
            // SAFETY: both buffers are contiguous and aligned, and no other thread has these rows.
            let (keys, positions) = unsafe {
                let keys = ptr::with_exposed_provenance::<K>(keys).add(first * self.length);
                let positions = ptr::with_exposed_provenance_mut::<i64>(positions).add(first * width);
                (
                    slice::from_raw_parts(keys, count * self.length),
                    slice::from_raw_parts_mut(positions, count * width),
                )
            };
            sort_rows(keys, self.length, self.ranks.clone(), positions);
        };
        if (self.rows * self.length as i64).saturating_mul(SORT_COST) >= Kernel::PARALLEL_WORK {
            let pool = host.pool();
            host.detach(&mut || pool.share(self.rows, &work));
        } else if self.rows > 0 {
            work(0..self.rows, true);
        }
    }
}

/// The host of a plan within a plan, whose buffers belong to the outer one.
struct Inner<'a> {
    host: &'a mut dyn Host,
    results: &'a [*mut u8],
}

impl Host for Inner<'_> {
    fn allocate(&mut self, result: usize) -> Result<*mut u8> {
        Ok(self.results[result])
    }

    fn release(&mut self, _: usize) {}

    fn pool(&mut self) -> Pool {
        self.host.pool()
    }

    fn detach(&mut self, work: &mut (dyn FnMut() + Send)) {
        self.host.detach(work);
    }

    fn proceed(&mut self) -> Result<()> {
        self.host.proceed()
    }
}
