//! Programs from Rust and from the command line, on the files that `samples/make.py` wrote.

mod building;
mod calling;
mod commands;
mod corrupting;
mod lowering;
mod refusing;

use std::path::PathBuf;

fn sample(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "samples", name].iter().collect()
}

/// What the sample classifier gives for one row.
fn probabilities(features: &[f32]) -> Vec<f32> {
    let weight = |class: usize, feature: usize| ((4 * class + feature) % 5) as f32 / 4.0;
    let score =
        |class: usize| (0..4).map(|n| weight(class, n) * features[n]).sum::<f32>() + 0.5 - class as f32 / 2.0;
    let total: f32 = (0..3).map(|class| score(class).exp()).sum();
    (0..3).map(|class| score(class).exp() / total).collect()
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    let is_close =
        found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5);
    assert!(is_close, "{found:?} is not {expected:?}");
}

/// Rows of four features.
fn features(rows: usize) -> Vec<f32> {
    (0..4 * rows).map(|number| (number * 7 % 11) as f32 / 4.0 - 1.0).collect()
}

fn classified(features: &[f32]) -> Vec<f32> {
    features.chunks(4).flat_map(probabilities).collect()
}
