//! Sampling of images at given points.
