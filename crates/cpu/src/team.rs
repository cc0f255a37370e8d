//! Forks and joins on rayon's threads, for a host that has none to lend.
//!
//! Waking a thread takes longer than many kernels do. So helpers stay with their caller for a moment after each
//! kernel, and the caller never waits for one that has not started.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

/// How long a helper waits for the next kernel.
const LINGERING: Duration = Duration::from_micros(300);
/// After so many turns, a waiting thread offers its core to others.
const SPINS: u64 = 1024;

// The bits of the state: the number of helpers at work, whether more may join, and the number of the job.
const INSIDE: u64 = OPEN - 1;
const OPEN: u64 = 1 << 16;
const NEXT_JOB: u64 = 2 * OPEN;

type Work<'a> = &'a (dyn Fn() + Sync);

/// A calling thread's helpers.
#[derive(Default)]
struct Team {
    state: AtomicU64,
    /// It is valid while the job is open or a helper is inside.
    work: AtomicPtr<Work<'static>>,
    wanted: AtomicUsize,
    /// How many helpers are at work, lingering or on their way.
    present: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

thread_local! {
    static TEAM: Arc<Team> = Arc::default();
}

/// Calls `work` on this thread, and on as many of the helpers as come before that call is done.
pub(crate) fn run(helpers: usize, mut work: Work) {
    TEAM.with(|team| {
        let helpers = helpers.min(INSIDE as usize);
        team.work.store((&raw mut work).cast(), SeqCst);
        team.wanted.store(helpers, SeqCst);
        team.state.fetch_add(NEXT_JOB + OPEN, SeqCst);
        for _ in team.present.load(SeqCst)..helpers {
            let Some(pool) = pool(helpers) else { break };
            let team = team.clone();
            team.present.fetch_add(1, SeqCst);
            pool.spawn(move || team.help());
        }
        let own = catch_unwind(AssertUnwindSafe(work));
        team.state.fetch_and(!OPEN, SeqCst);
        (0..).take_while(|_| team.state.load(SeqCst) & INSIDE > 0).for_each(wait);
        let theirs = team.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(payload) = own.err().or(theirs) {
            resume_unwind(payload);
        }
    });
}

fn wait(turn: u64) {
    if turn % SPINS == SPINS - 1 { std::thread::yield_now() } else { std::hint::spin_loop() }
}

impl Team {
    fn help(&self) {
        let (mut done, mut last_work) = (0, Instant::now());
        for turn in 0.. {
            if self.join(&mut done) {
                last_work = Instant::now();
            } else if turn % 64 == 0 && last_work.elapsed() > LINGERING {
                break;
            }
            wait(turn);
        }
        self.present.fetch_sub(1, SeqCst);
        // A job that opened meanwhile has counted on this helper.
        self.join(&mut done);
    }

    /// Works on the open job, unless that is the one that is `done`.
    fn join(&self, done: &mut u64) -> bool {
        let state = self.state.load(SeqCst);
        let is_needed = state & OPEN != 0
            && state / NEXT_JOB != *done
            && state & INSIDE < self.wanted.load(SeqCst) as u64;
        if !is_needed || self.state.compare_exchange(state, state + 1, SeqCst, SeqCst).is_err() {
            return false;
        }
        *done = state / NEXT_JOB;
        // SAFETY: this helper got inside while the job was open, so the caller waits for it.
        let work = unsafe { *self.work.load(SeqCst) };
        if let Err(payload) = catch_unwind(AssertUnwindSafe(work)) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
        self.state.fetch_sub(1, SeqCst);
        true
    }
}

/// A pool of at least so many threads. There is none if the system refuses them.
fn pool(workers: usize) -> Option<Arc<ThreadPool>> {
    static POOL: Mutex<Option<Arc<ThreadPool>>> = Mutex::new(None);
    let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    if pool.as_ref().is_none_or(|pool| pool.current_num_threads() < workers) {
        let builder =
            ThreadPoolBuilder::new().num_threads(workers).thread_name(|number| format!("primfuse-{number}"));
        *pool = builder.build().ok().map(Arc::new);
    }
    pool.clone()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_piece_is_done_once_before_the_call_returns() {
        let caller = |helpers: usize| {
            for pieces in (0..3000).map(|round| round % 50) {
                let (next, total) = (AtomicUsize::new(0), AtomicUsize::new(0));
                let claimed =
                    || std::iter::repeat_with(|| next.fetch_add(1, SeqCst)).take_while(|&own| own < pieces);
                run(helpers, &|| claimed().for_each(|piece| _ = total.fetch_add(piece + 1, SeqCst)));
                assert_eq!(total.into_inner(), pieces * (pieces + 1) / 2);
            }
        };
        std::thread::scope(|scope| (1..4).for_each(|helpers| _ = scope.spawn(move || caller(helpers))));
    }

    #[test]
    fn a_helpers_panic_reaches_the_caller() {
        let (caller, came) = (std::thread::current().id(), AtomicUsize::new(0));
        let work = || match std::thread::current().id() == caller {
            true => (0..).take_while(|_| came.load(SeqCst) == 0).for_each(wait),
            false => resume_unwind(Box::new(came.fetch_add(1, SeqCst))),
        };
        assert!(catch_unwind(|| run(1, &work)).is_err());
    }
}
