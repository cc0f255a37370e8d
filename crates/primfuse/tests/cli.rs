//! The `primfuse` binary, as a user runs it.

use std::process::Command;

use serde_json::{Value, json};

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_primfuse"));
    command.args(arguments);
    command
}

/// The exit status, the output and the error output.
fn run(arguments: &[&str]) -> (i32, String, String) {
    let output = command(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn names(filters: &[&str]) -> Vec<String> {
    let (status, output, errors) = run(&[&["ops"], filters].concat());
    assert_eq!((status, errors.as_str()), (0, ""), "{filters:?}");
    output.lines().map(|line| line.split_once('(').unwrap().0.to_owned()).collect()
}

#[test]
fn lists_the_whole_table() {
    assert_eq!(names(&[]), primfuse::host::operators().map(|signature| signature.name).collect::<Vec<_>>());
}

#[test]
fn shows_signatures_and_derived_forms() {
    let expected = "aten.add.Tensor(self, other, alpha=1)  [in-place, out=, _foreach_]\n";
    assert_eq!(run(&["ops", "aten.add.Tensor"]).1, expected);
    assert!(run(&["ops", "aten.permute.default"]).1.contains("_copy]"));
}

#[test]
fn filters_match_parts_of_names_and_derived_forms() {
    assert_eq!(names(&["deg2", "2deg", "rad2deg"]), ["aten.deg2rad.default", "aten.rad2deg.default"]);
    for form in ["gcd_", "gcd.out", "aten.gcd_.default", "torch.ops.aten.gcd"] {
        assert_eq!(names(&[form]), ["aten.gcd.default"]);
    }
    assert_eq!(names(&["aten._foreach_neg_.default"]), ["aten.neg.default"]);
    assert_eq!(names(&["__ixor__"]), ["aten.__xor__.Scalar", "aten.__xor__.Tensor"]);
}

#[test]
fn a_filter_that_matches_nothing_fails() {
    let (status, output, errors) = run(&["ops", "gcd", "teleport", "gcd_.Wrong"]);
    assert_eq!((status, output.lines().count()), (1, 1));
    assert_eq!(errors, "error: no operator matches \"teleport\" or \"gcd_.Wrong\"\n");
}

#[test]
fn json_has_the_same_entries() {
    let entries: Vec<Value> = serde_json::from_str(&run(&["ops", "--json"]).1).unwrap();
    assert_eq!(entries.iter().map(|entry| entry["name"].as_str().unwrap()).collect::<Vec<_>>(), names(&[]));
    assert!(entries.contains(&json!({
        "name": "aten.add.Tensor",
        "parameters": [{ "name": "self" }, { "name": "other" }, { "name": "alpha", "default": 1 }],
        "derived": ["in-place", "out=", "_foreach_"],
    })));
}

#[test]
fn help_and_wrong_usage() {
    let (status, help, _) = run(&["ops", "--help"]);
    assert!(status == 0 && help.contains("Usage: primfuse ops") && help.contains("_foreach_"));
    for arguments in [&[][..], &["teleport"], &["ops", "--yaml"]] {
        let (status, output, errors) = run(arguments);
        assert!(status == 2 && output.is_empty() && errors.contains("Usage: primfuse"), "{arguments:?}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    for arguments in [&["ops"][..], &["ops", "--json"], &["ops", "gcd"], &["--help"]] {
        let (_, writer) = std::io::pipe().unwrap();
        let output = command(arguments).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{arguments:?}: {output:?}");
    }
}
