//! `primfuse bench`: how long loading, the first call and later calls take.

use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use super::Model;
use super::examples::{Examples, HELP};
use super::run::{describe, summary};

const EXAMPLES: &str = "\
Random floats are between -1 and 1, and random integers are 0 or 1. Each call starts from the state in the file.

Examples:
  primfuse bench resnet.pt2
  primfuse bench bert.pt2 --shape input_ids=8x128 --threads 4 --json";

const LEAST_CALLS: usize = 3;

/// Time an exported model, on random inputs if none are given
#[derive(clap::Args)]
#[command(after_long_help = format!("{HELP}\n\n{EXAMPLES}"))]
pub struct Bench {
    #[command(flatten)]
    model: Model,
    #[command(flatten)]
    examples: Examples,
    /// For how long to repeat the call
    #[arg(long, default_value = "2", value_parser = duration)]
    seconds: Duration,
}

fn duration(word: &str) -> Result<Duration, &'static str> {
    word.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected a number of seconds")
}

impl Bench {
    pub fn run(self, terminal: &mut impl Write) -> io::Result<()> {
        let milliseconds = |start: Instant| start.elapsed().as_secs_f64() * 1e3;
        let start = Instant::now();
        let program = self.model.load()?;
        let load = milliseconds(start);
        let mut inputs = self.examples.inputs(&program)?;
        let views = inputs.views();
        let call = || {
            program.reset();
            let start = Instant::now();
            program.run_on(&views, Default::default()).map(drop).map(|()| milliseconds(start))
        };
        let first = call()
            .map_err(|error| io::Error::other(format!("{error}. Inputs that were left out are random")))?;
        let (mut times, start) = (Vec::new(), Instant::now());
        while times.len() < LEAST_CALLS || start.elapsed() < self.seconds {
            times.push(call()?);
        }
        drop(views);
        times.sort_by(f64::total_cmp);
        let (calls, threads) = (times.len(), program.shared.threads.load(Relaxed));
        let [fastest, median, slow] = [0, calls / 2, calls * 9 / 10].map(|rank| times[rank]);
        if self.model.json {
            let inputs: Json =
                inputs.iter(&program).map(|(name, value)| describe(name, value, false)).collect();
            let report = json!({
                "inputs": inputs, "threads": threads, "load_ms": load, "first_call_ms": first, "calls": calls,
                "fastest_ms": fastest, "median_ms": median, "p90_ms": slow,
            });
            return writeln!(terminal, "{report}");
        }
        inputs
            .iter(&program)
            .try_for_each(|(name, value)| writeln!(terminal, "{name}: {}", summary(value)))?;
        writeln!(
            terminal,
            "Loading took {load:.1} ms, and the first call {first:.1} ms with its compilation."
        )?;
        writeln!(
            terminal,
            "{calls} calls on {threads} threads: median {median:.4} ms, fastest {fastest:.4} ms, 90% within {slow:.4} ms."
        )
    }
}
