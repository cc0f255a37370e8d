//! Files that are not what they should be.

use std::collections::BTreeMap;
use std::io::{Cursor, Read, Write};

use primfuse::{ErrorKind, Program, Result, View};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::{assert_close, classified, features, sample};

pub type Entries = BTreeMap<String, Vec<u8>>;

pub fn entries(name: &str) -> Entries {
    let mut archive = ZipArchive::new(std::fs::File::open(sample(name)).unwrap()).unwrap();
    let numbers = 0..archive.len();
    let entry = |number| {
        let (mut member, mut bytes) = (archive.by_index(number).unwrap(), Vec::new());
        member.read_to_end(&mut bytes).unwrap();
        (String::from_utf8_lossy(member.name_raw()).split_once('/').unwrap().1.to_owned(), bytes)
    };
    numbers.map(entry).collect()
}

/// Unlike PyTorch, this aligns nothing.
pub fn zipped(entries: &Entries, method: CompressionMethod) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        archive
            .start_file(format!("other/{name}"), SimpleFileOptions::default().compression_method(method))
            .unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn load(bytes: &[u8]) -> Result<Program> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    Program::load(file.path())
}

/// The refusal of the classifier with some text replaced in one entry.
fn refusal(entry: &str, old: &str, new: &str) -> String {
    let mut entries = entries("classifier.pt2");
    let text = String::from_utf8(entries[entry].clone()).unwrap();
    assert!(text.contains(old), "{entry} has no {old}");
    entries.insert(entry.into(), text.replace(old, new).into());
    load(&zipped(&entries, CompressionMethod::Stored)).unwrap_err().message
}

#[test]
fn a_file_that_was_zipped_again_runs_unless_it_is_compressed() {
    let (entries, features) = (entries("classifier.pt2"), features(3));
    let program = load(&zipped(&entries, CompressionMethod::Stored)).unwrap();
    let outputs = program.run([View::new(&features, &[3, 4]).unwrap()]).unwrap();
    assert_close(outputs.tensor(0).unwrap().as_slice().unwrap(), &classified(&features));
    assert!(
        load(&zipped(&entries, CompressionMethod::Deflated)).unwrap_err().message.contains("is compressed")
    );
}

#[test]
fn each_fault_is_named() {
    let (model, config) = ("models/model.json", "data/weights/model_weights_config.json");
    let nested = format!(r#""inputs": [{}"#, r#"{"as_sym_ints": ["#.repeat(100_000));
    let whole = std::fs::read(sample("classifier.pt2")).unwrap();
    let refusals = [
        (Program::load(sample("classifier-2.8.pt2")).unwrap_err().message, "pickled, as before PyTorch 2.9"),
        (Program::load(sample("")).unwrap_err().message, "is a directory"),
        (load(&whole[..whole.len() / 2]).unwrap_err().message, "truncated"),
        (load(&[]).unwrap_err().message, "truncated"),
        (load(b"<html>").unwrap_err().message, "something other than a zip file"),
        (
            refusal(config, r#""strides": [{"as_int": 4}"#, r#""strides": [{"as_int": 5}"#),
            "needs 56 bytes by its strides, but has 48",
        ),
        (refusal(config, r#"{"as_int": 4}"#, r#"{"as_int": -4}"#), "invalid sizes or strides"),
        (refusal(config, r#""use_pickle": false"#, r#""use_pickle": true"#), "never unpickles"),
        (refusal(config, r#""dtype": 7"#, r#""dtype": 10"#), "complex numbers"),
        (refusal(model, r#""major": 8"#, r#""major": 9"#), "schema version 9"),
        (refusal(model, r#""inputs": ["#, &nested), "limit of 128 levels"),
        (
            refusal(model, "torch.ops.aten.", "torch.ops.mine."),
            "mine.argmax.default, mine.linear.default, mine.softmax.int",
        ),
        (
            refusal(model, r#""guards_code": ["#, r#""guards_code": ["open('file')""#),
            "cannot check the constraint",
        ),
        (refusal("byteorder", "little", "big"), "big-endian"),
    ];
    for (message, cause) in refusals {
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(
        Program::load(sample("absent.pt2")).unwrap_err().kind,
        ErrorKind::Io(std::io::ErrorKind::NotFound)
    );
}
