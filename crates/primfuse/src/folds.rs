//! Computes and keeps the constants that a program's plans share: packed weights, and whatever depends on them alone.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use primfuse_cpu::{Executable, Host, Isa, Memory, Pool};
use primfuse_ir::{Destination, Error, ErrorKind, Program, Result};
use primfuse_schedule::{Fold, FoldId, Folder, folding};
use rustc_hash::FxHashMap;

use crate::program::Shared;

pub(crate) struct Folded {
    _memory: Memory,
    address: usize,
    pub bytes: usize,
}

impl Folded {
    pub fn address(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }
}

pub(crate) struct Folds {
    /// Its weights are the first parameters.
    shared: Arc<Shared>,
    known: Mutex<(Folder, FxHashMap<FoldId, Arc<Folded>>)>,
}

impl Folds {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, known: Mutex::default() }
    }

    /// The program without its work on constants, and the further parameters that it takes instead.
    pub fn freeze(&self, program: &Program) -> Result<(Program, Vec<Arc<Folded>>)> {
        let weights = &self.shared.weights.tensors;
        let mut overwritten = weights
            .iter()
            .enumerate()
            .filter(|(n, _)| program.destinations.contains(&Destination::Input(*n)));
        if let Some((_, weight)) = overwritten.find(|(_, weight)| !weight.is_state) {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("the program writes to `{}` in a way that was not foreseen", weight.name),
            ));
        }
        let (folder, known) = &mut *self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let (frozen, folds) = folder.freeze(program, Isa::chosen()?.target());
        let missing: Vec<&Fold> = folds.iter().filter(|fold| !known.contains_key(&fold.id)).collect();
        if !missing.is_empty() {
            known.extend(missing.iter().map(|fold| fold.id).zip(self.compute(program, &missing)?));
        }
        Ok((frozen, folds.iter().map(|fold| known[&fold.id].clone()).collect()))
    }

    fn compute(&self, program: &Program, folds: &[&Fold]) -> Result<Vec<Arc<Folded>>> {
        let executable = Executable::compile(&folding(program, folds), Isa::chosen()?)?;
        let instance = executable.instantiate(program.guards.hints())?;
        let allocate = |fold: &&Fold| {
            let bytes = fold.ty.numel().evaluate(&[]) as usize * fold.ty.dtype.bytes();
            let mut memory = Memory::new(bytes)?;
            Ok(Arc::new(Folded { address: memory.start().expose_provenance(), _memory: memory, bytes }))
        };
        let mut host =
            Folding { shared: &self.shared, results: folds.iter().map(allocate).collect::<Result<_>>()? };
        let mut inputs: Vec<*mut u8> = self.shared.weights.tensors.iter().map(|weight| weight.data).collect();
        inputs.resize(program.input_strides.len(), ptr::null_mut());
        // SAFETY: only weights are read, and they have the layouts that the program was traced for. Each result has
        // the memory that its type takes.
        unsafe { executable.run(&instance, &inputs, &mut host) }?;
        Ok(host.results)
    }
}

struct Folding<'a> {
    shared: &'a Shared,
    results: Vec<Arc<Folded>>,
}

impl Host for Folding<'_> {
    fn allocate(&mut self, result: usize) -> Result<*mut u8> {
        Ok(self.results[result].address())
    }

    /// So a packed weight is never resident twice for long.
    fn release(&mut self, input: usize) {
        self.shared.weights.tensors.get(input).into_iter().for_each(|weight| weight.evict());
    }

    fn pool(&mut self) -> Pool {
        Pool::own(self.shared.threads.load(Relaxed))
    }

    fn detach(&mut self, work: &mut (dyn FnMut() + Send)) {
        work();
    }
}
