use std::process::ExitCode;

fn main() -> ExitCode {
    primfuse::cli::main(std::env::args_os().skip(1)).into()
}
