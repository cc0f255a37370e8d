//! Says which case was running when generated code crashed.

use std::ffi::c_int;
use std::sync::{Mutex, PoisonError};

static TURN: Mutex<()> = Mutex::new(());
static DESCRIPTION: Mutex<String> = Mutex::new(String::new());

/// Calls take turns, since a crash on a worker thread does not tell whose work it was.
pub fn describing<T>(description: String, run: impl FnOnce() -> T) -> T {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    *DESCRIPTION.lock().unwrap() = format!("\ncrashed {description}\n");
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
        // SAFETY: the handler neither blocks nor allocates.
        unsafe { libc::signal(signal, report as extern "C" fn(c_int) as libc::sighandler_t) };
    }
    let result = run();
    DESCRIPTION.lock().unwrap().clear();
    result
}

/// Returning repeats the fault, which then ends the process.
extern "C" fn report(signal: c_int) {
    if let Ok(text) = DESCRIPTION.try_lock() {
        // SAFETY: the lock keeps the text alive, and both calls are allowed in a signal handler.
        unsafe {
            libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len());
            libc::signal(signal, libc::SIG_DFL);
        }
    }
}
