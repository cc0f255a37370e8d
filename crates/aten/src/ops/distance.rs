//! Distances between vectors.
