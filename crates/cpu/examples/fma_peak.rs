//! Prints the float32 GFLOP/s that this many threads reach with nothing but AVX2's fused multiply-adds.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
fn main() {
    use std::arch::x86_64::{_mm256_fmadd_ps, _mm256_set1_ps};
    use std::hint::black_box;
    use std::time::Instant;
    use std::{env, thread};

    /// Enough independent sums to hide the instruction's latency on two ports.
    const SUMS: usize = 12;
    const LANES: usize = 8;
    const STEPS: usize = 50_000_000;
    const TRIES: usize = 9;

    #[target_feature(enable = "avx2,fma")]
    fn multiply_and_add() {
        let [a, b] = black_box([_mm256_set1_ps(0.37), _mm256_set1_ps(0.73)]);
        let mut sums = black_box([a; SUMS]);
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum = _mm256_fmadd_ps(a, b, *sum);
            }
        }
        black_box(sums);
    }

    assert!(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"), "this processor lacks AVX2");
    let threads: usize =
        env::args().nth(1).and_then(|text| text.parse().ok()).expect("usage: fma_peak THREADS");
    let time = |_| {
        let start = Instant::now();
        thread::scope(|scope| {
            for _ in 0..threads {
                // SAFETY: the processor has both features.
                scope.spawn(|| unsafe { multiply_and_add() });
            }
        });
        start.elapsed().as_secs_f64()
    };
    let seconds = (0..TRIES).map(time).fold(f64::INFINITY, f64::min);
    println!("{:.1}", (2 * LANES * SUMS * STEPS * threads) as f64 / seconds / 1e9);
}

#[cfg(not(target_arch = "x86_64"))]
fn main() {
    panic!("this processor lacks AVX2");
}
