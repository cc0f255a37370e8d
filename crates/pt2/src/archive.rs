//! The zip file: where its entries lie, and what it is if it is not an exported program.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Cursor};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;
use primfuse_ir::{Error, ErrorKind, Result};
use serde::Deserialize;
use zip::read::{ArchiveOffset, Config};
use zip::{CompressionMethod, ZipArchive};

use crate::{damaged, unsupported};

const MAX_JSON_BYTES: usize = 1 << 30;
const HOW_TO_EXPORT: &str = "torch.export.save(torch.export.export(model, args), path)";

/// Some bytes of the file.
#[derive(Clone, Debug)]
pub struct Mapped {
    file: Arc<Mmap>,
    range: Range<usize>,
}

impl Deref for Mapped {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &self.file[self.range.clone()]
    }
}

impl Mapped {
    /// Takes these of its bytes out of the process's resident memory, until they are read again.
    pub fn evict(&self, bytes: Range<usize>) {
        #[cfg(unix)]
        // SAFETY: the mapping is read-only and shared, so the pages come back as they are.
        let _ = unsafe {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            self.file.unchecked_advise_range(advice, self.range.start + bytes.start, bytes.len())
        };
    }
}

pub struct Archive {
    file: Arc<Mmap>,
    /// By their names below the root folder, which is named after the file as it was saved. A compressed entry has no
    /// range.
    entries: BTreeMap<String, Option<Range<usize>>>,
}

fn wrong_kind(what: &str, fix: &str) -> Error {
    Error::new(ErrorKind::Value, format!("it is {what}, not an exported program. {fix} {HOW_TO_EXPORT}"))
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |error: io::Error| Error::new(ErrorKind::Io(error.kind()), error.to_string());
        let file = File::open(path).map_err(failed)?;
        if file.metadata().map_err(failed)?.is_dir() {
            return Err(failed(io::ErrorKind::IsADirectory.into()));
        }
        // SAFETY: the file must not change while the program lives, which `Program::load` says.
        let file = Arc::new(unsafe { Mmap::map(&file) }.map_err(failed)?);
        if file.starts_with(b"\x80") {
            return Err(wrong_kind(
                "a pickle, as torch.save once wrote",
                "Load it in PyTorch, and save the model with",
            ));
        }
        if !file.is_empty() && !file.starts_with(b"PK") {
            return Err(wrong_kind("something other than a zip file", "Write one with"));
        }
        // Guessing the offset goes wrong where the first name is as long as PyTorch's unannounced zip64 records.
        let config = Config { archive_offset: ArchiveOffset::Known(0) };
        let mut zip = ZipArchive::with_config(config, Cursor::new(&file[..]))
            .map_err(|error| damaged(format!("it is truncated, or its directory is broken ({error})")))?;
        let mut entries = BTreeMap::new();
        for number in 0..zip.len() {
            let entry = zip.by_index_raw(number).map_err(damaged)?;
            let name = String::from_utf8_lossy(entry.name_raw());
            let range =
                entry.data_start().and_then(|start| Some(start..start.checked_add(entry.compressed_size())?));
            let range = range.filter(|range| range.end <= file.len() as u64);
            let range = range.ok_or_else(|| damaged(format!("{name} reaches past its end")))?;
            let is_stored = entry.compression() == CompressionMethod::Stored;
            let below_root = name.split_once('/').map_or(&*name, |(_, rest)| rest);
            entries.insert(below_root.into(), is_stored.then_some(range.start as usize..range.end as usize));
        }
        Ok(Self { file, entries })
    }

    fn has(&self, prefix: &str) -> bool {
        self.entries.keys().any(|name| name.starts_with(prefix))
    }

    /// The name of the only model, or of the one that `torch.export.load` takes.
    pub fn model_name(&self) -> Result<&str> {
        let names =
            self.entries.keys().filter_map(|name| name.strip_prefix("models/")?.strip_suffix(".json"));
        let name = match names.collect::<Vec<_>>()[..] {
            [] => return Err(self.what_else()),
            [only] => only,
            ref several if several.contains(&"model") => "model",
            ref several => {
                let list = several.join(", ");
                return Err(unsupported(format!(
                    "it holds several programs ({list}). Save one with {HOW_TO_EXPORT}"
                )));
            }
        };
        if self.has(&format!("data/weights/{name}.pt")) {
            return Err(older_layout());
        }
        if self.has("byteorder") && *self.entry("byteorder")? != *b"little" {
            return Err(unsupported("its weights are big-endian. Export it on a little-endian machine"));
        }
        Ok(name)
    }

    fn what_else(&self) -> Error {
        match () {
            _ if self.has("data/aotinductor/") => {
                wrong_kind("an AOTInductor package", "Skip compiling, and save it with")
            }
            _ if self.has("code/") || self.has("constants.pkl") => {
                wrong_kind("a TorchScript model", "Save the model that it was made from with")
            }
            _ if self.has("data.pkl") => {
                wrong_kind("a torch.save checkpoint", "Load it into its model, and save that with")
            }
            _ if self.has("serialized_exported_program.json") => older_layout(),
            _ => wrong_kind("some other zip file", "Write one with"),
        }
    }

    pub fn entry(&self, name: &str) -> Result<Mapped> {
        match self.entries.get(name) {
            Some(Some(range)) => Ok(Mapped { file: self.file.clone(), range: range.clone() }),
            Some(None) => {
                Err(unsupported(format!("{name} is compressed. Use the file as torch.export.save wrote it")))
            }
            None => Err(damaged(format!("{name} is missing"))),
        }
    }
}

fn older_layout() -> Error {
    unsupported(
        "its weights are pickled, as before PyTorch 2.9, and primfuse never unpickles. \
         With PyTorch 2.9 or later, run torch.export.save(torch.export.load(old), new), or export the model again",
    )
}

/// Nesting is bounded by the parser.
pub fn parse<'a, T: Deserialize<'a>>(name: &str, json: &'a [u8]) -> Result<T> {
    if json.len() > MAX_JSON_BYTES {
        return Err(unsupported(format!("{name} is larger than the limit of 1 GiB")));
    }
    serde_json::from_slice(json).map_err(|error| match error.to_string() {
        text if text.starts_with("recursion limit") => {
            unsupported(format!("{name} is nested more deeply than the limit of 128 levels"))
        }
        text => damaged(format!("{name}: {text}")),
    })
}
