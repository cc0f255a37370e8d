//! Operators that only move elements about.
