//! Orthogonal polynomials, by their recurrences.
