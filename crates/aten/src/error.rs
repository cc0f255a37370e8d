//! Errors with the class that eager raises, at compile time or when the program runs.

use primfuse_ir::{Error, Result, trace};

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
    ($condition:expr, $($error:tt)*) => {
        if !$condition {
            $crate::error::bail!($($error)*)
        }
    };
}

pub(crate) use {bail, ensure, error};

/// Fails unless every element is true: now if that is known, else when the program runs.
pub fn require(condition: Tensor, error: impl FnOnce() -> Error) -> Result<()> {
    match condition.known() {
        Some(known) if known != 0.0 || condition.is_empty() => {}
        Some(_) => return Err(error()),
        None => trace::check(condition.value(), error()),
    }
    Ok(())
}
