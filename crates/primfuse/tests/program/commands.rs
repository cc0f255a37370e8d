//! The subcommands that take a model. Files that NumPy wrote are tested from Python.

use std::process::Command;

use serde_json::{Value as Json, json};

use crate::sample;

/// The exit status, the output and the errors.
fn primfuse(words: &str) -> (i32, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_primfuse"))
        .args(words.split(' '))
        .current_dir(sample(""))
        .output()
        .unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, errors)
}

fn report(words: &str) -> Json {
    let (status, out, errors) = primfuse(words);
    assert_eq!(status, 0, "{errors}");
    serde_json::from_str(&out).unwrap()
}

#[test]
fn bench_makes_up_its_inputs() {
    let report = report("bench classifier.pt2 --shape features=7x4 --seconds 0 --threads 3 --json");
    assert_eq!(report["inputs"], json!([{"name": "features", "dtype": "float32", "shape": [7, 4]}]));
    assert_eq!([&report["threads"], &report["calls"]], [3, 3]);
    assert!(primfuse("bench mixture.pt2 --seconds 0").1.contains("ids: int64[2, 4]"));
    assert!(primfuse("bench tally.pt2 count=5 --seconds 0").1.contains("count: 5"));
}

#[test]
fn explain_shows_the_signature_kernels_and_memory() {
    let report = report("explain classifier.pt2 --json");
    assert_eq!(report["inputs"][0]["shape"][1], 4);
    assert_eq!(report["outputs"][1]["dtype"], "int64");
    assert_eq!(report["memory"]["weights_bytes"], 60);
    assert!(report["kernels"].to_string().contains("aten.softmax.int"));
    let text = primfuse("explain tally.pt2").1;
    for part in ["pair.1: float32[2]", "mode: \"sum\"", "Kernels", "State that calls change"] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn mistakes_are_named() {
    let mistakes = [
        ("run absent.pt2", 1, "cannot load absent.pt2"),
        ("run classifier.pt2", 1, "the input `features` is missing"),
        ("run classifier.pt2 make.py", 1, "must end in .npy, .npz or .safetensors"),
        ("run classifier.pt2 absent.npy", 1, "cannot read absent.npy"),
        ("bench classifier.pt2 --shape features=2x5", 1, "has shape [2, 5]"),
        ("bench classifier.pt2 --shape features", 2, "input_ids=8x128"),
        ("bench classifier.pt2 --threads 0", 2, "--threads"),
        ("explain classifier-2.8.pt2", 1, "never unpickles"),
    ];
    for (words, expected, cause) in mistakes {
        let (status, _, errors) = primfuse(words);
        assert!(status == expected && errors.contains(cause), "{words}: {status} {errors}");
    }
}

#[test]
fn help_has_examples() {
    for command in ["run", "bench", "explain"] {
        assert!(primfuse(&format!("{command} --help")).1.contains(&format!("  primfuse {command} ")));
    }
}
