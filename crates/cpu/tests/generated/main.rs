//! Generated code against the reference evaluator, on every instruction set that this processor has.
//!
//! Each case grows from a seed. `PRIMFUSE_TEST_CASES` sets how many cases each test runs, and
//! `PRIMFUSE_TEST_SEED` runs just one.
#![cfg(unix)]
#![allow(unsafe_code)]

mod case;
mod compare;
mod crash;
mod data;
mod host;
mod memory;
mod random;
mod runner;
mod sweep;
