//! Runs AVX-512 code in the Bochs emulator, on calls that the interpreter has made.
//!
//! The emulated machine starts in a ROM of ours, with one image in its memory. For each call, that holds the code, the
//! pages that the interpreter touched as they were before and after, and page tables that map just those pages to
//! their addresses here. So a stray read is a fault, and any stray or wrong write is a difference.
//!
//! Bochs 2.7 itself rounds some multiply-adds and conversions wrongly. So a difference is excused if it is the very same
//! in the case's AVX2 code, which real processors check.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::{Command, Stdio};

use half::{bf16, f16};
use primfuse_cpu::recording::{PAGE, Record};

/// Where the image is loaded. It starts with the first page tables, and then has the address of the list of calls.
const START: usize = 1 << 20;
const LIST: usize = START + 2 * PAGE;
const STACK: usize = 0x9_0000;
const FULL_IMAGE: usize = 96 << 20;
/// The emulator would take too long over a call that accesses more elements.
const MOST_ACCESSES: usize = 1 << 20;
/// The flags of a page table's entry that is present and writable, and of one that maps 1 GiB.
const PRESENT: u64 = 3;
const HUGE: u64 = 0x80;

std::arch::global_asm!(include_str!("bochs.s"), start = const START, list = const LIST, stack = const STACK, options(att_syntax));

unsafe extern "C" {
    static BOCHS_ROM: [u8; 1 << 16];
}

/// By seed: 16 bits that the emulator stored, and those that the interpreter did.
type Differences = BTreeMap<u64, BTreeSet<[u16; 2]>>;

/// The calls of a test's cases.
#[derive(Default)]
pub struct Emulation {
    batch: Batch,
    differences: Differences,
    calls: usize,
}

impl Emulation {
    pub fn add(&mut self, seed: u64, records: &[Record]) {
        for record in records.iter().filter(|record| record.accesses <= MOST_ACCESSES) {
            self.batch.add(record, seed);
            self.calls += 1;
            if self.batch.image.len() > FULL_IMAGE {
                std::mem::take(&mut self.batch).run(&mut self.differences);
            }
        }
    }

    fn finish(mut self) -> Differences {
        self.batch.run(&mut self.differences);
        self.differences
    }

    /// Panics at a difference that is not the emulator's own. `in_avx2` records a seed's calls with AVX2's vectors.
    pub fn check(self, test: &str, mut in_avx2: impl FnMut(u64) -> Vec<Record>) {
        let (calls, mut differences, mut control) = (self.calls, self.finish(), Emulation::default());
        eprintln!("{test}: {calls} calls ran in Bochs, and {} seeds run again in AVX2", differences.len());
        differences.keys().for_each(|&seed| control.add(seed, &in_avx2(seed)));
        let excused = control.finish();
        differences.retain(|seed, own| {
            own.retain(|pair| !excused.get(seed).is_some_and(|same| same.contains(pair)));
            !own.is_empty()
        });
        let shown = differences
            .iter()
            .map(|(seed, own)| format!("seed {seed}: {:04x?}", Vec::from_iter(own.iter().take(6))));
        assert!(
            differences.is_empty(),
            "AVX-512 differs from the interpreter:\n{}",
            Vec::from_iter(shown).join("\n")
        );
    }
}

/// Calls that wait to be run together.
struct Batch {
    image: Vec<u8>,
    /// For each call: the page tables, the entry, the parameters, and the pairs of pages with their count.
    list: Vec<u64>,
    /// For each call.
    seeds: Vec<u64>,
}

impl Default for Batch {
    fn default() -> Self {
        let mut batch = Batch { image: vec![0; 3 * PAGE], list: Vec::new(), seeds: Vec::new() };
        batch.set(START, (START + PAGE) as u64 | PRESENT);
        batch.set(START + PAGE, HUGE | PRESENT);
        batch
    }
}

impl Batch {
    fn add(&mut self, record: &Record, seed: u64) {
        let (code, entry) = record.code();
        let (code, top) = (self.append(&code), self.append(&[0; PAGE]));
        self.set(top, (START + PAGE) as u64 | PRESENT);
        self.list.extend([top, code + entry].map(|address| address as u64));
        self.list
            .extend(record.params.map(|param| param as u64).into_iter().chain([record.pages.len() as u64]));
        let mut tables = BTreeMap::new();
        for (&address, page) in &record.pages {
            assert!(address >> 39 > 0, "the emulator's own memory is at {address:#x}");
            let slot = |table: usize, shift: usize| table + 8 * (address >> shift & 511);
            let last = [39, 30, 21].into_iter().fold(top, |table, shift| {
                let next =
                    *tables.entry((shift, address >> shift)).or_insert_with(|| self.append(&[0; PAGE]));
                self.set(slot(table, shift), next as u64 | PRESENT);
                next
            });
            let [before, after] = [&page.before, &page.after].map(|bytes| self.append(bytes) as u64);
            self.set(slot(last, 12), before | PRESENT);
            self.list.extend([before, after]);
        }
        self.seeds.push(seed);
    }

    fn run(mut self, differences: &mut Differences) {
        let list: Vec<u8> = self.list.iter().chain(&[0]).flat_map(|word| word.to_le_bytes()).collect();
        let list = self.append(&list);
        self.set(LIST, list as u64);
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("image"), &self.image).unwrap();
        // SAFETY: the assembly above defines these bytes.
        fs::write(folder.path().join("rom"), unsafe { BOCHS_ROM }).unwrap();
        fs::write(folder.path().join("settings"), include_str!("bochs.settings")).unwrap();
        // Debian's build starts in a debugger.
        fs::write(folder.path().join("commands"), "continue\nquit\n").unwrap();
        let mut bochs = Command::new("bochs");
        bochs.args(["-q", "-f", "settings", "-rc", "commands"]).current_dir(&folder).env("TERM", "dumb");
        let output =
            bochs.stdin(Stdio::null()).output().expect("Debian's bochs and bochs-term are installed");
        let (text, mut calls) = (String::from_utf8_lossy(&output.stdout), self.seeds.iter());
        let mut current = None;
        for line in text.lines() {
            match line.split_once('@').map(|own| Vec::from_iter(own.1.split(' '))).as_deref() {
                Some(["call"]) => current = calls.next(),
                Some(["done"]) if calls.len() == 0 => return,
                Some([found, expected]) => {
                    let [found, expected] =
                        [found, expected].map(|own| u64::from_str_radix(own, 16).unwrap());
                    if !differ_only_in_nans(found, expected) {
                        let pairs =
                            [0, 16, 32, 48].map(|shift| [found, expected].map(|own| (own >> shift) as u16));
                        differences
                            .entry(*current.unwrap())
                            .or_default()
                            .extend(pairs.iter().filter(|[a, b]| a != b));
                    }
                }
                _ => {}
            }
        }
        panic!("the emulator stopped at seed {current:?}\n{}", String::from_utf8_lossy(&output.stderr));
    }

    /// Puts the bytes on pages of their own, and gives their address.
    fn append(&mut self, bytes: &[u8]) -> usize {
        let address = START + self.image.len();
        self.image.extend(bytes);
        self.image.resize(self.image.len().next_multiple_of(PAGE), 0);
        address
    }

    fn set(&mut self, address: usize, word: u64) {
        self.image[address - START..][..8].copy_from_slice(&word.to_le_bytes());
    }
}

/// A NaN's sign and payload are left open. The dtype is unknown here, so any will do.
fn differ_only_in_nans(a: u64, b: u64) -> bool {
    let as_lanes = |bits: usize, is_nan: &dyn Fn(u64) -> bool| {
        let lanes =
            (0..64).step_by(bits).map(|shift| [a, b].map(|word| word >> shift & u64::MAX >> (64 - bits)));
        lanes.into_iter().all(|[a, b]| a == b || is_nan(a) && is_nan(b))
    };
    as_lanes(64, &|bits| f64::from_bits(bits).is_nan())
        || as_lanes(32, &|bits| f32::from_bits(bits as u32).is_nan())
        || as_lanes(16, &|bits| f16::from_bits(bits as u16).is_nan())
        || as_lanes(16, &|bits| bf16::from_bits(bits as u16).is_nan())
}
