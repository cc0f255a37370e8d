//! The Python extension module of primfuse.
