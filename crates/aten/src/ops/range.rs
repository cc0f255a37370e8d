//! Evenly spaced values and coordinates.
