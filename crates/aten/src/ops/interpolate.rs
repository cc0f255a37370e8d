//! Resizing of images.
