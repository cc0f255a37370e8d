use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of a failure. A host raises the matching exception.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    Runtime,
    Index,
    Value,
    Type,
    /// The operator is not defined for this dtype, here or in the host.
    NotImplemented,
    OutOfMemory,
    /// A file cannot be read or written.
    Io(std::io::ErrorKind),
    /// A valid program that primfuse cannot compile yet.
    Unsupported,
    /// A bug in primfuse.
    Internal,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::new(if let ErrorKind::Io(kind) = error.kind { kind } else { std::io::ErrorKind::Other }, error)
    }
}
