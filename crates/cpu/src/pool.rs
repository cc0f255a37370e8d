//! The threads that kernels run on, and how tasks are shared among them.
#![allow(unsafe_code)]

use std::ffi::{c_uint, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

type GompParallel = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

#[derive(Clone, Copy, Debug)]
pub struct Pool {
    /// Counts the calling thread.
    threads: usize,
    openmp: Option<GompParallel>,
}

/// How many pieces each thread's share of the tasks is claimed in.
const CLAIMS: i64 = 8;

#[repr(align(128))]
struct Cursor(AtomicI64);

/// Whether this is a copy of the process that first asked. A copy has the parent's pools but not their threads.
pub(crate) fn is_forked() -> bool {
    static FIRST: OnceLock<u32> = OnceLock::new();
    *FIRST.get_or_init(std::process::id) != std::process::id()
}

impl Pool {
    pub fn serial() -> Pool {
        Pool::own(1)
    }

    /// Threads that primfuse starts itself.
    pub fn own(threads: usize) -> Pool {
        Pool { threads, openmp: None }
    }

    /// The host's OpenMP threads, which would otherwise spin beside a second pool and starve it.
    ///
    /// # Safety
    /// `gomp_parallel` is the address of `GOMP_parallel`, in a library that stays loaded.
    pub unsafe fn openmp(gomp_parallel: *const c_void, threads: usize) -> Pool {
        // SAFETY: the caller's promise.
        let openmp = unsafe { std::mem::transmute::<*const c_void, Option<GompParallel>>(gomp_parallel) };
        Pool { threads, openmp }
    }

    /// Calls `work` on ranges that cover `0..tasks`, and says whether each is its thread's first. A thread starts
    /// on a share of its own, so that it finds the same data in its cache from kernel to kernel, and then helps
    /// the others.
    pub(crate) fn share(self, tasks: i64, work: &(dyn Fn(Range<i64>, bool) + Sync)) {
        let threads = tasks.min(self.threads as i64);
        if threads <= 1 || is_forked() {
            return work(0..tasks, true);
        }
        let boundary = |share: i64| tasks * share / threads;
        let cursors: Vec<Cursor> = (0..threads).map(|share| Cursor(boundary(share).into())).collect();
        let claim = (tasks / (threads * CLAIMS)).max(1);
        let helpers = AtomicUsize::new(1);
        let caller = std::thread::current().id();
        self.on_each_thread(&|| {
            let own =
                if std::thread::current().id() == caller { 0 } else { helpers.fetch_add(1, Relaxed) as i64 };
            let mut is_first = true;
            for share in (own..own + threads).map(|share| share % threads) {
                let (cursor, end) = (&cursors[share as usize].0, boundary(share + 1));
                // Reading first leaves the line of a finished share alone.
                while cursor.load(Relaxed) < end
                    && let first = cursor.fetch_add(claim, Relaxed)
                    && first < end
                {
                    work(first..end.min(first + claim), std::mem::take(&mut is_first));
                }
            }
        });
    }

    fn on_each_thread(self, mut work: &(dyn Fn() + Sync)) {
        extern "C" fn enter(work: *mut c_void) {
            // SAFETY: it is the reference below, which outlives the parallel region.
            unsafe { (*work.cast::<&(dyn Fn() + Sync)>())() }
        }
        if let Some(gomp_parallel) = self.openmp {
            // SAFETY: it runs `enter` on each thread of a team, and returns when all are done. The team always
            // has the host's size, since OpenMP would otherwise end and start threads.
            return unsafe { gomp_parallel(enter, (&raw mut work).cast(), self.threads as c_uint, 0) };
        }
        crate::team::run(self.threads - 1, work);
    }
}

/// For compiling. If there are many items, threads share them, and end with the call.
pub(crate) fn map_on_new_threads<T: Sync, U: Send + Sync>(
    items: &[T],
    apply: impl Fn(&T) -> U + Sync,
) -> Vec<U> {
    const ITEMS_FOR_A_THREAD: usize = 8;
    let results: Vec<OnceLock<U>> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let work = || {
        while let number = next.fetch_add(1, Relaxed)
            && number < items.len()
        {
            _ = results[number].set(apply(&items[number]));
        }
    };
    let wanted = items.len() / ITEMS_FOR_A_THREAD;
    let threads =
        if wanted > 1 { std::thread::available_parallelism().map_or(1, usize::from).min(wanted) } else { 1 };
    std::thread::scope(|scope| {
        // The caller does the work of a thread that the system refuses.
        (1..threads).for_each(|_| _ = std::thread::Builder::new().spawn_scoped(scope, work));
        work();
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}
