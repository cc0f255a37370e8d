//! Padding with the tensor's own elements.
