//! `primfuse mlir`: a model as MLIR's linalg on tensors.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use super::files;
use crate::{MlirWeights, Program};

const EXAMPLES: &str = "\
The text has one function, @main. It takes the inputs, then any weights, and then a seed if the model draws random
numbers. It gives the outputs, and then the new contents of the arguments that the model writes to.

Examples:
  primfuse mlir bert.pt2 --output bert.mlir
  primfuse mlir bert.pt2 --weights-as-arguments | mlir-opt --canonicalize";

/// Lower an exported model to MLIR's linalg on tensors
#[derive(clap::Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Mlir {
    /// The file that torch.export.save wrote
    #[arg(value_name = "MODEL.pt2")]
    path: PathBuf,
    /// Write the text to this file, and not to the terminal
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Take the state_dict's tensors as arguments, and do not embed them
    #[arg(long)]
    weights_as_arguments: bool,
}

impl Mlir {
    pub fn run(self, terminal: &mut impl Write) -> io::Result<()> {
        let program = Program::load(&self.path)?;
        let weights = if self.weights_as_arguments { MlirWeights::Arguments } else { MlirWeights::Embedded };
        let text = program.to_mlir(weights)?;
        let Some(output) = self.output else { return write!(terminal, "{text}") };
        if fs::canonicalize(&output).ok() == Some(fs::canonicalize(&self.path)?) {
            return Err(io::Error::other(format!("the output {} is the model itself", output.display())));
        }
        files::replace(&output, |file| write!(file, "{text}"))
    }
}
