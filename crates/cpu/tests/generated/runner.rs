//! Runs the cases of a test, and reports those that fail.

use std::env;
use std::panic::{self, AssertUnwindSafe};

use primfuse_cpu::recording::{self, Record};
use primfuse_cpu::{Executable, Isa};
use primfuse_ir::{Destination, Prim, Program};

use crate::case::Case;
use crate::crash;
use crate::data::pick;
use crate::host::Call;

/// How many failures are told in full.
const DETAILED: usize = 3;

/// What a test's cases turned out to exercise.
#[derive(Debug, Default)]
pub struct Coverage {
    pub calls: u64,
    pub calls_with_new_symbols: u64,
    pub failed_checks: u64,
}

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

/// Checks the case of each seed at each number of threads. `None` means that fewer cases than usual ran.
pub fn run(test: &str, cases: u64, threads: &[usize], generate: impl Fn(u64) -> Case) -> Option<Coverage> {
    let seeds = match setting("PRIMFUSE_TEST_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("PRIMFUSE_TEST_CASES").unwrap_or(cases),
    };
    let seeds = seeds.step_by(setting("PRIMFUSE_TEST_SHARE").unwrap_or(1) as usize);
    let (mut coverage, mut failed) = (Coverage::default(), Vec::new());
    let mut attempt = |seed: u64, recorded: Option<Isa>| {
        let command = format!(
            "PRIMFUSE_TEST_SEED={seed} cargo test -p primfuse-cpu --test generated -- --exact {test}"
        );
        let mut progress =
            Progress { command, stage: "generating".into(), program: String::new(), plan: String::new() };
        let attempt = AssertUnwindSafe(|| {
            fastrand::seed(seed);
            check(&generate(seed), threads, recorded, &mut progress, &mut coverage)
        });
        panic::catch_unwind(attempt).unwrap_or_else(|_| {
            failed.push(seed);
            let report = if failed.len() <= DETAILED { progress.report() } else { progress.summary() };
            eprintln!("failed {report}");
            Vec::new()
        })
    };
    match setting("PRIMFUSE_TEST_BOCHS") {
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        Some(1) => {
            let mut emulation = crate::bochs::Emulation::default();
            seeds.clone().for_each(|seed| emulation.add(seed, &attempt(seed, Some(Isa::Avx512))));
            emulation.check(test, |seed| attempt(seed, Some(Isa::Avx2)));
        }
        _ => seeds.clone().for_each(|seed| _ = attempt(seed, None)),
    }
    assert!(failed.is_empty(), "{} of {} seeds failed: {failed:?}", failed.len(), seeds.clone().count());
    (seeds.count() as u64 >= cases).then_some(coverage)
}

/// How far a case got.
struct Progress {
    command: String,
    stage: String,
    program: String,
    plan: String,
}

impl Progress {
    fn summary(&self) -> String {
        format!("while {}. To repeat:\n  {}", self.stage, self.command)
    }

    fn report(&self) -> String {
        format!("{}\n{}\n{}", self.summary(), self.program, self.plan)
    }
}

/// Whether results and their layouts are the same for any width of vectors.
fn is_elementwise(Program { graph, destinations, .. }: &Program) -> bool {
    let is_plain = |prim: &Prim| {
        prim.is_view() || matches!(prim, Prim::Elementwise(_) | Prim::Constant(_) | Prim::Iota { .. })
    };
    !destinations.contains(&Destination::AnyOrder)
        && graph.nodes_of(&graph.body).all(|node| is_plain(&node.prim))
}

/// If an instruction set is to be `recorded`, the interpreter takes its vectors, and its calls are given.
fn check(
    case: &Case,
    threads: &[usize],
    recorded: Option<Isa>,
    progress: &mut Progress,
    coverage: &mut Coverage,
) -> Vec<Record> {
    progress.program = case.program.to_string();
    let isas = Vec::from_iter(Isa::ALL.into_iter().filter(|isa| isa.is_available()));
    let compile = |&isa: &Isa| {
        progress.stage = format!("compiling for {isa}");
        let target = recorded.filter(|_| isa == Isa::Portable).unwrap_or(isa).target();
        Executable::compile_for(&case.program, isa, target).unwrap_or_else(|error| panic!("{error}"))
    };
    let executables: Vec<Executable> = isas.iter().map(compile).collect();

    let (hints, mut records) = (case.program.guards.hints(), Vec::new());
    let served = |symbols: &Vec<i64>| executables.iter().all(|own| own.plan().guards.hold(symbols));
    let others: Vec<Vec<i64>> = (0..40).map(|_| hints.iter().map(|&hint| vary(hint)).collect()).collect();
    let others = others.into_iter().filter(|symbols| symbols != hints).filter(served).take(2);
    for symbols in [hints.to_vec()].into_iter().chain(others) {
        progress.stage = format!("evaluating with symbols {symbols:?}");
        assert!(served(&symbols) && case.program.guards.hold(&symbols), "the plan's guards are wrong");
        // Once a call has been checked, it expects the very same bits again.
        let data = fastrand::u64(..);
        let call_for = |executable: &Executable| {
            fastrand::seed(data);
            Call::new(case, executable.plan(), &symbols)
        };
        let mut call = call_for(&executables[0]);
        for (number, (&isa, executable)) in isas.iter().zip(&executables).enumerate() {
            progress.plan = executable.plan().to_string();
            if number > 0 && !is_elementwise(&case.program) {
                call = call_for(executable);
            }
            // How work is shared out does not depend on the instruction set, and the portable one is slow.
            for &threads in if number == 0 { threads } else { &[1] } {
                progress.stage = format!("running {isa} on {threads} threads with symbols {symbols:?}");
                let mut run = || crash::describing(progress.report(), || call.check(executable, threads));
                if recorded.is_some() && isa == Isa::Portable {
                    records.extend(recording::record(run))
                } else {
                    run()
                }
            }
        }
        coverage.calls += 1;
        coverage.calls_with_new_symbols += u64::from(symbols != hints);
        coverage.failed_checks += u64::from(call.expected_error().is_some());
    }
    records
}

fn vary(hint: i64) -> i64 {
    let near = fastrand::i64(hint / 2..=hint + hint / 4 + 3);
    pick(&[hint, hint, hint + 1, (hint - 1).max(0), near, near, near, fastrand::i64(0..=2)])
}
