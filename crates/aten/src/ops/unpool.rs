//! Fractional max pooling, and the inverse of max pooling.
