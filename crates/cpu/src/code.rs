//! Runnable kernels, shared among all plans that have the same vector IR.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use primfuse_ir::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use crate::vir::Function;
use crate::{Isa, interpret, pool};
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::{machine, native};

static GENERATED: AtomicU64 = AtomicU64::new(0);

/// How many kernels this process has generated, not counting those that it found in its cache.
pub fn kernels_generated() -> u64 {
    GENERATED.load(Ordering::Relaxed)
}

pub(crate) enum Code {
    Interpreted(Arc<Function>),
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    Native {
        pages: memmap2::Mmap,
        entry: usize,
    },
}

/// It keeps no code alive: that goes with the last plan that uses it.
type Cache = FxHashMap<(Isa, Arc<Function>), Weak<Code>>;

impl Code {
    /// The code for each function.
    pub fn shared(functions: Vec<Function>, isa: Isa) -> Result<Vec<Arc<Code>>> {
        static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
        let lock = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        let mut distinct: FxHashMap<Arc<Function>, usize> = FxHashMap::default();
        let mut number = |function| {
            let next = distinct.len();
            *distinct.entry(Arc::new(function)).or_insert(next)
        };
        let numbers: Vec<usize> = functions.into_iter().map(&mut number).collect();
        let mut distinct: Vec<(Arc<Function>, usize)> = distinct.into_iter().collect();
        distinct.sort_by_key(|&(_, number)| number);
        let codes = pool::map_on_new_threads(&distinct, |(function, _)| {
            let key = (isa, function.clone());
            if let Some(code) = lock().get(&key).and_then(Weak::upgrade) {
                return Ok(code);
            }
            let code = Arc::new(Code::generate(function, isa)?);
            GENERATED.fetch_add(1, Ordering::Relaxed);
            let mut cache = lock();
            if cache.len() == cache.capacity() {
                cache.retain(|_, code| code.strong_count() > 0);
            }
            cache.insert(key, Arc::downgrade(&code));
            Ok(code)
        });
        numbers.into_iter().map(|number| codes[number].clone()).collect()
    }

    fn generate(function: &Arc<Function>, isa: Isa) -> Result<Code> {
        match isa {
            Isa::Portable => Ok(Code::Interpreted(function.clone())),
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            _ if isa.is_available() => {
                let (bytes, entry) = machine::emit(function)?;
                let pages = memmap2::MmapMut::map_anon(bytes.len()).and_then(|mut pages| {
                    pages.copy_from_slice(&bytes);
                    pages.make_exec()
                });
                let failure =
                    |error| Error::new(ErrorKind::Runtime, format!("cannot map executable memory: {error}"));
                let pages = pages.map_err(failure)?;
                native::publish(&pages);
                Ok(Code::Native { pages, entry })
            }
            _ => Err(Error::new(ErrorKind::Runtime, format!("this processor lacks {isa}"))),
        }
    }

    /// The instructions, unless they are interpreted.
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Code::Interpreted(_) => None,
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            Code::Native { pages, entry } => Some(&pages[*entry..]),
        }
    }

    pub fn disassembly(&self) -> String {
        match self {
            Code::Interpreted(_) => "interpreted\n".into(),
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            Code::Native { pages, entry } => native::disassemble(pages, *entry),
        }
    }

    /// # Safety
    /// The function's loads and stores must be valid for these parameters.
    pub unsafe fn call(&self, params: [i64; Function::PARAMS]) {
        match self {
            // SAFETY: the caller's promise.
            Code::Interpreted(function) => unsafe { interpret::run(function, params) },
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            // SAFETY: the emitter made a function of this type for this processor. The rest is the caller's promise.
            Code::Native { pages, entry } => unsafe {
                native::prepare_to_call(pages);
                let function: native::Entry = std::mem::transmute(pages.as_ptr().add(*entry));
                function(params[0], params[1], params[2], params[3]);
            },
        }
    }
}
