//! Samplers whose parameters are tensors.
