//! Compiles ATen graphs for the CPU and runs them.
//!
//! A [`Function`] is an ATen [`Graph`] with a cache of plans. A host describes a call's [`Arguments`], gets
//! the [`Prepared`] call that fits them, and runs it. The host owns all tensors and threads: see [`Host`].

mod arguments;
pub mod cli;
mod compiled;
mod description;
mod function;
mod pattern;
mod prepared;
mod statistics;

pub use arguments::{Arguments, Layout};
pub use description::{Access, Kernel};
pub use function::{Function, Tracing};
pub use pattern::Dynamic;
pub use prepared::{Output, Prepared};
pub use primfuse_aten::{Argument, Base, Call, Graph, Refusal, Site, is_supported, operators};
pub use primfuse_cpu::{Host, Pool};
pub use primfuse_ir::{DType, Error, ErrorKind, Result};
pub use statistics::{Statistics, statistics};

/// Turns a panic into an error, so that a bug in the compiler never unwinds into the host.
fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(|payload| {
        let owned = payload.downcast_ref::<String>().map(String::as_str);
        let message = owned.or(payload.downcast_ref::<&str>().copied());
        Error::new(ErrorKind::Internal, message.unwrap_or("a panic without a message"))
    })
}
