//! Derivatives of samples with respect to their distributions' parameters.
