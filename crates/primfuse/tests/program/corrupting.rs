//! Seeded corruptions of the samples. Each has to be refused or to run, and none may panic.
//!
//! `PRIMFUSE_TEST_CASES` sets their number, and `PRIMFUSE_TEST_SEED` runs one.

use fastrand::Rng;
use primfuse::{Dim, ErrorKind, Kind, Program, Result, Tensor, Value, View};
use serde_json::{Value as Json, json};
use zip::CompressionMethod;

use crate::refusing::{entries, load, zipped};
use crate::sample;

const SAMPLES: [&str; 4] = ["mixture.pt2", "mixture.pt2", "tally.pt2", "classifier.pt2"];
const NUMBERS: [i64; 14] = [-3, -1, 0, 1, 2, 3, 5, 8, 13, 65, 1 << 45, 1 << 62, i64::MAX, i64::MIN];

/// Runs on zeros of the shapes that the signature asks for.
fn run(program: Program) -> Result<()> {
    let size = |dim: &Dim| dim.example.unwrap_or(2).clamp(0, 65) as usize;
    let zeros = |kind: &Kind| {
        let Kind::Tensor { dtype, shape } = kind else { return None };
        let shape: Vec<usize> = shape.iter().map(size).collect();
        Tensor::from_bytes(*dtype, &shape, &vec![0; shape.iter().product::<usize>() * dtype.bytes()]).ok()
    };
    let ports = &program.signature().inputs;
    let mut tensors: Vec<Option<Tensor>> = ports.iter().map(|port| zeros(&port.kind)).collect();
    let inputs = ports.iter().zip(&mut tensors).map(|(port, tensor)| match (&port.kind, tensor) {
        (_, Some(tensor)) => Value::<View>::from(tensor),
        (Kind::Constant(constant), _) => constant.into(),
        _ => Value::Int(3),
    });
    program.run(inputs).map(drop)
}

/// Gives how many of the corrupted files ran, and how many were refused.
fn survive(corrupt: fn(&str, &mut Rng) -> Vec<u8>) -> [usize; 2] {
    let setting = |name| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let seeds = setting("PRIMFUSE_TEST_SEED")
        .map_or(0..setting("PRIMFUSE_TEST_CASES").unwrap_or(2000), |one| one..one + 1);
    let (mut counts, mut bugs) = ([0, 0], Vec::new());
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let outcome = load(&corrupt(rng.choice(SAMPLES).unwrap(), &mut rng)).and_then(run);
        counts[usize::from(outcome.is_err())] += 1;
        bugs.extend(
            outcome
                .err()
                .filter(|error| error.kind == ErrorKind::Internal)
                .map(|error| (seed, error.message)),
        );
    }
    assert!(bugs.is_empty(), "rerun one with PRIMFUSE_TEST_SEED: {bugs:#?}");
    counts
}

#[test]
fn the_samples_themselves_run() {
    SAMPLES.into_iter().for_each(|name| Program::load(sample(name)).and_then(run).unwrap());
}

#[test]
fn bytes() {
    let [ran, refused] = survive(|name, rng| {
        let mut bytes = std::fs::read(sample(name)).unwrap();
        for _ in 0..rng.usize(1..4) {
            // The directory is at the end.
            let start = if rng.bool() { 0 } else { bytes.len() - 1000 };
            let at = rng.usize(start..bytes.len());
            match rng.u8(..8) {
                0 => drop(bytes.drain(at..bytes.len().min(at + 100))),
                1 => bytes.iter_mut().skip(at).take(8).for_each(|byte| *byte = 0xff),
                2..5 => bytes[at] = rng.u8(..),
                _ => bytes[at] ^= 1 << rng.u8(..8),
            }
        }
        bytes
    });
    assert!(ran + refused == 1 || ran > 0 && refused > 0);
}

/// The path of each value that the reader uses.
fn places(json: &Json, path: String, all: &mut Vec<String>) {
    match json {
        Json::Array(items) => {
            items.iter().enumerate().for_each(|(n, own)| places(own, format!("{path}/{n}"), all))
        }
        Json::Object(fields) => {
            let is_used = |key: &str| {
                !["metadata", "tensor_values", "device", "kind"].contains(&key)
                    || path.len().is_multiple_of(7)
            };
            fields
                .iter()
                .filter(|(key, _)| is_used(key))
                .for_each(|(key, own)| places(own, format!("{path}/{key}"), all));
        }
        _ => {}
    }
    all.push(path);
}

/// The JSON stays well-formed, so that most of these get as far as the compiler.
#[test]
fn values() {
    let [ran, refused] = survive(|name, rng| {
        let mut entries = entries(name);
        let entry =
            if rng.u8(..5) == 0 { "data/weights/model_weights_config.json" } else { "models/model.json" };
        let mut json: Json = serde_json::from_slice(&entries[entry]).unwrap();
        for _ in 0..rng.usize(1..3) {
            let mut all = Vec::new();
            places(&json, String::new(), &mut all);
            let numbers: Vec<&String> =
                all.iter().filter(|path| json.pointer(path).is_some_and(Json::is_number)).collect();
            let path = if rng.bool() { rng.choice(&all) } else { rng.choice(numbers) }.unwrap();
            // Another value under the same key is a valid name, operator or argument.
            let kin: Vec<&String> =
                all.iter().filter(|own| own.rsplit('/').next() == path.rsplit('/').next()).collect();
            let other = json.pointer(rng.choice(kin).unwrap()).cloned().unwrap_or_default();
            match json.pointer_mut(path) {
                Some(own @ Json::Number(_)) => *own = json!(rng.choice(NUMBERS)),
                Some(Json::Array(items)) if !items.is_empty() && rng.bool() => match rng.bool() {
                    true => drop(items.remove(rng.usize(..items.len()))),
                    false => items.push(items[0].clone()),
                },
                Some(own) => *own = other,
                None => {}
            }
        }
        entries.insert(entry.into(), json.to_string().into());
        zipped(&entries, CompressionMethod::Stored)
    });
    assert!(ran + refused == 1 || ran > 0 && refused > 0);
}
