//! Searching in sorted rows, and histograms.
