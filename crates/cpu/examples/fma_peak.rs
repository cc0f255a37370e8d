//! Prints the float32 GFLOP/s that this many threads reach with nothing but the widest fused multiply-adds.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::time::Instant;
use std::{env, thread};

use primfuse_cpu::Isa;

const STEPS: usize = 50_000_000;
const TRIES: usize = 9;

/// The sums take three quarters of the registers, which hides the instruction's latency. Gives the number of operations.
macro_rules! multiply_and_add {
    ($sums:literal, $splat:ident, |$a:ident, $b:ident, $sum:ident| $step:expr) => {{
        let [$a, $b] = black_box([$splat(0.37), $splat(0.73)]);
        let mut sums = black_box([$a; $sums]);
        for _ in 0..STEPS {
            for $sum in &mut sums {
                *$sum = $step;
            }
        }
        2 * STEPS * size_of_val(&black_box(sums)) / size_of::<f32>()
    }};
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn in_avx2() -> usize {
    use std::arch::x86_64::{_mm256_fmadd_ps, _mm256_set1_ps};
    multiply_and_add!(12, _mm256_set1_ps, |a, b, sum| _mm256_fmadd_ps(a, b, *sum))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
fn in_avx512() -> usize {
    use std::arch::x86_64::{_mm512_fmadd_ps, _mm512_set1_ps};
    multiply_and_add!(24, _mm512_set1_ps, |a, b, sum| _mm512_fmadd_ps(a, b, *sum))
}

#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon")]
fn in_neon() -> usize {
    use std::arch::aarch64::{vdupq_n_f32, vfmaq_f32};
    multiply_and_add!(24, vdupq_n_f32, |a, b, sum| vfmaq_f32(*sum, a, b))
}

fn main() {
    let work: unsafe fn() -> usize = match Isa::chosen().expect("an instruction set") {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => in_avx2,
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => in_avx512,
        #[cfg(target_arch = "aarch64")]
        Isa::Neon => in_neon,
        other => panic!("there is no peak for {other}"),
    };
    let threads: usize =
        env::args().nth(1).and_then(|text| text.parse().ok()).expect("usage: fma_peak THREADS");
    let rate = |_| {
        let start = Instant::now();
        let operations: usize = thread::scope(|scope| {
            // SAFETY: the processor has the chosen instruction set.
            let running = Vec::from_iter((0..threads).map(|_| scope.spawn(|| unsafe { work() })));
            running.into_iter().map(|own| own.join().expect("it cannot panic")).sum()
        });
        operations as f64 / start.elapsed().as_secs_f64() / 1e9
    };
    println!("{:.1}", (0..TRIES).map(rate).fold(0.0, f64::max));
}
