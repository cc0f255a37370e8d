//! Fuses primfuse's primitives into tiled loops.
