//! Process-wide counts of what was compiled and run.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

static GRAPHS_RUN: AtomicU64 = AtomicU64::new(0);
static PLANS_COMPILED: AtomicU64 = AtomicU64::new(0);
static COMPILE_NANOSECONDS: AtomicU64 = AtomicU64::new(0);

/// Totals since the process started.
#[derive(Clone, Copy, Debug)]
pub struct Statistics {
    pub graphs_run: u64,
    pub plans_compiled: u64,
    /// Kernels whose machine code was not found in the cache.
    pub kernels_generated: u64,
    pub compile_time: Duration,
}

pub fn statistics() -> Statistics {
    Statistics {
        graphs_run: GRAPHS_RUN.load(Relaxed),
        plans_compiled: PLANS_COMPILED.load(Relaxed),
        kernels_generated: primfuse_cpu::kernels_generated(),
        compile_time: Duration::from_nanos(COMPILE_NANOSECONDS.load(Relaxed)),
    }
}

pub(crate) fn count_run() {
    GRAPHS_RUN.fetch_add(1, Relaxed);
}

pub(crate) fn count_plan() {
    PLANS_COMPILED.fetch_add(1, Relaxed);
}

pub(crate) fn count_compile_time(time: Duration) {
    COMPILE_NANOSECONDS.fetch_add(time.as_nanos() as u64, Relaxed);
}
