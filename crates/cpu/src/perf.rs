//! Tells Linux's `perf` the names of kernels, if `PRIMFUSE_PERF_MAP` is 1.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::io::Write;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use primfuse_ir::{Error, ErrorKind, Result};
use primfuse_schedule::{Plan, Step};

use crate::code::Code;
use crate::launch::CompiledKernel;

static IS_WANTED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("PRIMFUSE_PERF_MAP").is_some_and(|value| value == "1"));

/// By address. A name cannot be taken back, so named code keeps its address for good.
static NAMED: Mutex<BTreeMap<usize, Arc<Code>>> = Mutex::new(BTreeMap::new());

/// Kernels that share their code have the name of the first.
pub(crate) fn announce(plan: &Plan, kernels: &[CompiledKernel]) -> Result<()> {
    if !*IS_WANTED {
        return Ok(());
    }
    let (mut named, mut lines) = (NAMED.lock().unwrap_or_else(PoisonError::into_inner), String::new());
    let steps = plan.steps.iter().filter(|step| matches!(step, Step::Kernel(_)));
    for (step, CompiledKernel { code, .. }) in steps.zip(kernels) {
        if let Some(bytes) = code.bytes()
            && named.insert(bytes.as_ptr().addr(), code.clone()).is_none()
        {
            lines += &format!("{:x} {:x} primfuse::{}\n", bytes.as_ptr().addr(), bytes.len(), step.name());
        }
    }
    // `perf` looks nowhere else. Anyone may write to that folder, so a link there is not followed.
    let (path, mut options) = (format!("/tmp/perf-{}.map", std::process::id()), OpenOptions::new());
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NOFOLLOW);
    let written =
        options.append(true).create(true).open(&path).and_then(|mut file| file.write_all(lines.as_bytes()));
    written.map_err(|error| Error::new(ErrorKind::Io(error.kind()), format!("cannot write {path}: {error}")))
}
