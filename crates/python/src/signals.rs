//! Lets Ctrl-C stop work that runs without the interpreter's lock.

use std::cell::Cell;
use std::time::{Duration, Instant};

use primfuse::{Error, ErrorKind, Result};
use pyo3::prelude::*;

use crate::errors::exception;

/// Asking takes the lock, which a busy thread gives up only after milliseconds.
const INTERVAL: Duration = Duration::from_millis(100);

/// Ends a run for which Python has an exception of its own.
pub fn interrupted() -> Error {
    Error::new(ErrorKind::Io(std::io::ErrorKind::Interrupted), "the call was interrupted")
}

/// `work` is given a function to call now and then, which fails if a signal's handler raises.
pub fn interruptible<T: Send>(
    py: Python<'_>,
    work: impl Send + FnOnce(&dyn Fn() -> Result<()>) -> Result<T>,
) -> PyResult<T> {
    py.detach(|| {
        let (asked, raised) = (Cell::new(Instant::now()), Cell::new(None));
        let outcome = work(&|| {
            if asked.get().elapsed() < INTERVAL {
                return Ok(());
            }
            // There is no interpreter to ask once it has begun to shut down.
            let answer = Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()));
            asked.set(Instant::now());
            answer.map_err(|error| {
                raised.set(Some(error));
                interrupted()
            })
        });
        outcome.map_err(|error| raised.take().unwrap_or_else(|| exception(error)))
    })
}
