//! Errors with the class that eager raises, at compile time or when the program runs.

use std::cell::RefCell;

use primfuse_ir::{Error, Origin, Result, trace};

use crate::tensor::Tensor;

/// `error!(Kind, "format", ...)`.
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        primfuse_ir::Error::new(primfuse_ir::ErrorKind::$kind, format!($($message)*))
    };
}

macro_rules! bail {
    ($($error:tt)*) => {
        return Err($crate::error::error!($($error)*))
    };
}

macro_rules! ensure {
    ($condition:expr, $($error:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::error::bail!($($error)*)
        }
    }};
}

pub(crate) use {bail, ensure, error};

thread_local! {
    static CALL: RefCell<Origin> = RefCell::default();
}

/// Names the call that the nodes and errors which follow come from.
pub fn enter(call: Origin) {
    trace::set_origin(call.clone());
    CALL.set(call);
}

/// Adds the present call's operator, these words on its arguments, and the user's line.
pub fn locate(Error { kind, message }: Error, arguments: &str) -> Error {
    CALL.with_borrow(|Origin { operator, source }| {
        let source = source.as_ref().map(|source| format!(" at {source}")).unwrap_or_default();
        Error::new(kind, format!("{message}, in {operator}{arguments}{source}"))
    })
}

/// Fails unless every element is true: now if that is known, else when the program runs.
pub fn require(condition: Tensor, error: impl FnOnce() -> Error) -> Result<()> {
    match condition.known() {
        Some(known) if known != 0.0 || condition.is_empty() => {}
        Some(_) => return Err(error()),
        None => trace::check(condition.value(), locate(error(), "")),
    }
    Ok(())
}
