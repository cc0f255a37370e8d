//! Records what interpreted kernels do to memory, so that a test can run their machine code in an emulator.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use primfuse_ir::Program;
use primfuse_schedule::{Target, schedule};

use crate::vectorize::vectorize;
use crate::vir::Function;
use crate::{machine, native};

pub const PAGE: usize = 4096;
/// What the bytes hold that a kernel did not touch.
const UNTOUCHED: u8 = 0xa5;

/// One call of a kernel.
pub struct Record {
    function: Arc<Function>,
    pub params: [i64; Function::PARAMS],
    /// By address.
    pub pages: BTreeMap<usize, Box<Page>>,
    /// How many elements were loaded or stored.
    pub accesses: usize,
}

pub struct Page {
    pub before: [u8; PAGE],
    pub after: [u8; PAGE],
    is_touched: [bool; PAGE],
}

impl Record {
    /// The kernel as machine code for vectors of its width, and the offset of its entry.
    pub fn code(&self) -> (Vec<u8>, usize) {
        machine::emit(&self.function).expect("a kernel has machine code")
    }
}

/// The machine code of all kernels, whether or not this processor can run it.
pub fn disassembly(program: &Program, target: Target) -> String {
    let plan = schedule(program, target);
    let codes = plan
        .kernels()
        .map(|kernel| machine::emit(&vectorize(&plan, kernel).0).expect("a kernel has machine code"));
    codes.map(|(bytes, entry)| native::disassemble(&bytes, entry)).collect()
}

thread_local! {
    static RECORDS: RefCell<Option<Vec<Record>>> = const { RefCell::new(None) };
}

/// The interpreted calls that `work` makes on this thread.
pub fn record(work: impl FnOnce()) -> Vec<Record> {
    RECORDS.set(Some(Vec::new()));
    work();
    RECORDS.take().unwrap_or_default()
}

pub(crate) fn begin(function: &Arc<Function>, params: [i64; Function::PARAMS]) {
    let record = || Record { function: function.clone(), params, pages: BTreeMap::new(), accesses: 0 };
    RECORDS.with_borrow_mut(|records| records.iter_mut().for_each(|records| records.push(record())));
}

/// Notes what these elements hold now. It is called before each access, and again after a store.
///
/// # Safety
/// The elements can be read.
pub(crate) unsafe fn note(elements: &[Option<*mut u8>], bytes: usize) {
    RECORDS.with_borrow_mut(|records| {
        let Some(record) = records.as_mut().and_then(|records| records.last_mut()) else { return };
        for element in elements.iter().flatten() {
            record.accesses += 1;
            for address in (0..bytes).map(|byte| element.wrapping_add(byte)) {
                let blank = || {
                    Box::new(Page {
                        before: [UNTOUCHED; PAGE],
                        after: [UNTOUCHED; PAGE],
                        is_touched: [false; PAGE],
                    })
                };
                let (page, at) = (
                    record.pages.entry(address.addr() / PAGE * PAGE).or_insert_with(blank),
                    address.addr() % PAGE,
                );
                // SAFETY: the caller's promise.
                page.after[at] = unsafe { address.read() };
                if !std::mem::replace(&mut page.is_touched[at], true) {
                    page.before[at] = page.after[at];
                }
            }
        }
    });
}
