//! Diagonals of matrices.
