//! Connectionist temporal classification loss.
