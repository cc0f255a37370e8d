//! Sliding windows as columns, and back.
