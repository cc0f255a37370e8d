//! Generated code against the reference evaluator, on every instruction set that this processor has.
//!
//! Each case grows from a seed. `PRIMFUSE_TEST_CASES` sets how many cases each test runs,
//! `PRIMFUSE_TEST_SEED` runs just one, and `PRIMFUSE_TEST_SHARE=N` every Nth.
//! With `PRIMFUSE_TEST_BOCHS=1`, AVX-512 code also runs in that emulator.
#![cfg(unix)]
#![allow(unsafe_code)]

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod bochs;
mod case;
mod compare;
mod crash;
mod data;
mod host;
mod memory;
mod micro_kernel;
mod random;
mod runner;
mod sweep;
