//! Operators whose result's size depends on the elements.
