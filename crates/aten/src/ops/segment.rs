//! Reductions over runs of rows.
