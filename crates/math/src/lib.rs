//! Math functions expanded into arithmetic and bit primitives.
