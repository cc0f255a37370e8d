//! The command line, which both the Rust binary and the Python package run. Each subcommand has a file.

mod bench;
mod examples;
mod explain;
mod files;
mod mlir;
mod ops;
mod run;

use std::ffi::OsString;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;

use crate::Program;

#[derive(Parser)]
#[command(name = "primfuse", bin_name = "primfuse", version, about, no_binary_name = true)]
enum Command {
    Run(run::Run),
    Bench(bench::Bench),
    Explain(explain::Explain),
    Mlir(mlir::Mlir),
    Ops(ops::Ops),
}

/// What the subcommands that run a model share.
#[derive(clap::Args)]
struct Model {
    /// The file that torch.export.save wrote
    #[arg(value_name = "MODEL.pt2")]
    path: PathBuf,
    /// How many threads to compute on [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Model {
    fn configured(&self, mut program: Program) -> Program {
        self.threads.into_iter().for_each(|threads| program.set_threads(threads));
        program
    }

    fn load(&self) -> io::Result<Program> {
        Ok(self.configured(Program::load(&self.path)?))
    }
}

/// Runs the arguments that follow the program's name. The exit status is 0 for success, 1 for a failure and 2 for
/// wrong usage.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let outcome = match Command::try_parse_from(arguments) {
        Ok(command) => run(command).map(|()| 0),
        Err(usage) => usage.print().map(|()| if usage.use_stderr() { 2 } else { 0 }),
    };
    match outcome {
        Ok(status) => status,
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => 0,
        Err(error) => {
            // If this write fails too, the status is all that is left to say it with.
            let _ = writeln!(io::stderr(), "error: {error}");
            1
        }
    }
}

fn run(command: Command) -> io::Result<()> {
    let mut output = BufWriter::new(io::stdout().lock());
    let outcome = match command {
        Command::Run(run) => run.run(&mut output),
        Command::Bench(bench) => bench.run(&mut output),
        Command::Explain(explain) => explain.run(&mut output),
        Command::Mlir(mlir) => mlir.run(&mut output),
        Command::Ops(ops) => ops.run(&mut output),
    };
    outcome.and(output.flush())
}
