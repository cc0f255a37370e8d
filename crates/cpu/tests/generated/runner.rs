//! Runs the cases of a test, and reports those that fail.

use std::env;
use std::panic::{self, AssertUnwindSafe};

use primfuse_cpu::{Executable, Isa};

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
    let (mut coverage, mut failed) = (Coverage::default(), Vec::new());
    for seed in seeds.clone() {
        let command = format!(
            "PRIMFUSE_TEST_SEED={seed} cargo test -p primfuse-cpu --test generated -- --exact {test}"
        );
        let mut progress =
            Progress { command, stage: "generating".into(), program: String::new(), plan: String::new() };
        let attempt = AssertUnwindSafe(|| {
            fastrand::seed(seed);
            check(&generate(seed), threads, &mut progress, &mut coverage);
        });
        if panic::catch_unwind(attempt).is_err() {
            failed.push(seed);
            let report = if failed.len() <= DETAILED { progress.report() } else { progress.summary() };
            eprintln!("failed {report}");
        }
    }
    assert!(failed.is_empty(), "{} of {} seeds failed: {failed:?}", failed.len(), seeds.count());
    (seeds.end - seeds.start >= cases).then_some(coverage)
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

fn check(case: &Case, threads: &[usize], progress: &mut Progress, coverage: &mut Coverage) {
    progress.program = case.program.to_string();
    let mut isas = vec![Isa::best(), Isa::Portable];
    isas.dedup();
    let compile = |&isa: &Isa| {
        progress.stage = format!("compiling for {isa:?}");
        Executable::compile(&case.program, isa).unwrap_or_else(|error| panic!("{error}"))
    };
    let executables: Vec<Executable> = isas.iter().map(compile).collect();
    progress.plan = executables[0].plan().to_string();

    let hints = case.program.guards.hints();
    let served =
        |symbols: &Vec<i64>| executables.iter().all(|executable| executable.plan().guards.hold(symbols));
    let others: Vec<Vec<i64>> = (0..40).map(|_| hints.iter().map(|&hint| vary(hint)).collect()).collect();
    let others = others.into_iter().filter(|symbols| symbols != hints).filter(served).take(2);
    for symbols in [hints.to_vec()].into_iter().chain(others) {
        progress.stage = format!("evaluating with symbols {symbols:?}");
        assert!(served(&symbols) && case.program.guards.hold(&symbols), "the plan's guards are wrong");
        let mut call = Call::new(case, executables[0].plan(), &symbols);
        for (number, (isa, executable)) in isas.iter().zip(&executables).enumerate() {
            // How work is shared out does not depend on the instruction set, and the portable one is slow.
            for &threads in if number == 0 { threads } else { &threads[threads.len() - 1..] } {
                progress.stage = format!("running {isa:?} on {threads} threads with symbols {symbols:?}");
                crash::describing(progress.report(), || call.check(executable, threads));
            }
        }
        coverage.calls += 1;
        coverage.calls_with_new_symbols += u64::from(symbols != hints);
        coverage.failed_checks += u64::from(call.expected_error().is_some());
    }
}

fn vary(hint: i64) -> i64 {
    let near = fastrand::i64(hint / 2..=hint + hint / 4 + 3);
    pick(&[hint, hint, hint + 1, (hint - 1).max(0), near, near, near, fastrand::i64(0..=2)])
}
