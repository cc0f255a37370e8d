//! The command line, which both the Rust binary and the Python package run. Each subcommand has a file.

mod ops;

use std::ffi::OsString;
use std::io::{self, BufWriter, ErrorKind, Write};

use clap::Parser;

#[derive(Parser)]
#[command(name = "primfuse", bin_name = "primfuse", version, about, no_binary_name = true)]
enum Command {
    Ops(ops::Ops),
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
        Command::Ops(ops) => ops.run(&mut output),
    };
    outcome.and(output.flush())
}
