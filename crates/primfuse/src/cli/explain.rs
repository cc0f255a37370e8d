//! `primfuse explain`: what a model takes and gives, and what it becomes.

use std::io::{self, Write};

use primfuse_aten::unsupported_operators;
use serde_json::{Value as Json, json};

use super::Model;
use super::examples::{Examples, HELP};
use super::run::{describe, summary};
use crate::host::{Access, Kernel, Prepared};
use crate::{Kind, Port, Program, Signature};

const EXAMPLES: &str = "\
Kernels and memory are those for the given inputs, or else for the shapes that the model was exported with.
If operators are unsupported, they are all listed in place of the kernels, and the exit status is 1.

Examples:
  primfuse explain bert.pt2
  primfuse explain bert.pt2 --shape input_ids=8x128 --json";

/// Show a model's signature, kernels, memory and unsupported operators
#[derive(clap::Args)]
#[command(after_long_help = format!("{HELP}\n\n{EXAMPLES}"))]
pub struct Explain {
    #[command(flatten)]
    model: Model,
    #[command(flatten)]
    examples: Examples,
    /// Print each kernel's loops too
    #[arg(long, conflicts_with = "json")]
    loops: bool,
}

impl Explain {
    pub fn run(self, terminal: &mut impl Write) -> io::Result<()> {
        let exported = primfuse_pt2::read(&self.model.path)?;
        let missing = unsupported_operators(&exported.graph);
        let mut report = signature_as_json(&exported.signature);
        report["torch_version"] = json!(exported.torch_version);
        report["unsupported_operators"] = json!(missing);
        let mut text = format!("Exported by PyTorch {}\n", exported.torch_version)
            + &signature_as_text(&exported.signature);
        if !missing.is_empty() {
            text += &section("Unsupported operators", missing);
        }
        let outcome = Program::of_exported(exported).map_err(io::Error::from).and_then(|program| {
            let program = self.model.configured(program);
            let mut inputs = self.examples.inputs(&program)?;
            let plan = program.plan_for(&inputs.views())?;
            let (kernels, memory) = (plan.kernels(), memory(&program, &plan));
            report["compiled_for"] =
                inputs.iter(&program).map(|(name, value)| describe(name, value, false)).collect();
            report["instruction_set"] = json!(plan.instruction_set());
            report["kernels"] = kernels.iter().map(kernel_as_json).collect();
            report["memory"] =
                memory.iter().map(|(key, _, bytes)| (format!("{key}_bytes"), json!(bytes))).collect();
            text += &section(
                "Compiled for",
                inputs.iter(&program).map(|(name, value)| format!("{name}: {}", summary(value))),
            );
            text += &section(
                &format!("Kernels, in {}", plan.instruction_set()),
                kernels
                    .iter()
                    .zip(1..)
                    .map(|(kernel, number)| format!("{number}. {}", kernel_as_text(kernel))),
            );
            text += &section(
                "Memory",
                memory.map(|(_, label, bytes)| format!("{label}: {:.2} MiB", bytes as f64 / 1048576.0)),
            );
            text += &if self.loops { format!("\n{plan}") } else { String::new() };
            Ok(())
        });
        if self.model.json { writeln!(terminal, "{report}") } else { write!(terminal, "{text}") }.and(outcome)
    }
}

fn section(title: &str, lines: impl IntoIterator<Item = String>) -> String {
    let lines: String = lines.into_iter().map(|line| format!("  {line}\n")).collect();
    if lines.is_empty() { lines } else { format!("\n{title}\n{lines}") }
}

fn signature_as_text(signature: &Signature) -> String {
    let line = |port: &Port| format!("{}: {}", port.name, port.kind);
    section("Inputs", signature.inputs.iter().map(line))
        + &section("Outputs", signature.outputs.iter().map(line))
        + &section("Constraints", signature.constraints.iter().map(|own| own.text.clone()))
}

/// A dynamic size is a string.
fn signature_as_json(signature: &Signature) -> Json {
    let port = |Port { name, kind }: &Port| match kind {
        Kind::Tensor { dtype, shape } => {
            let sizes = shape
                .iter()
                .map(|dim| if dim.is_fixed() { json!(dim.example) } else { json!(dim.size.to_string()) });
            json!({ "name": name, "dtype": dtype.name(), "shape": sizes.collect::<Json>() })
        }
        Kind::Constant(constant) => describe(name, &constant.into(), false),
        Kind::Int(dim) => json!({ "name": name, "integer": dim.size.to_string() }),
        Kind::Computed => json!({ "name": name }),
    };
    let [inputs, outputs] =
        [&signature.inputs, &signature.outputs].map(|ports| ports.iter().map(port).collect::<Json>());
    json!({ "inputs": inputs, "outputs": outputs, "constraints": Vec::from_iter(signature.constraints.iter().map(|own| &own.text)) })
}

fn elements(accesses: &[Access]) -> i64 {
    accesses.iter().map(|access| access.elements).sum()
}

fn kernel_as_json(Kernel { operators, reads, writes, .. }: &Kernel) -> Json {
    json!({ "operators": operators, "elements_read": elements(reads), "elements_written": elements(writes) })
}

fn kernel_as_text(Kernel { name, reads, writes, .. }: &Kernel) -> String {
    format!("{name} (reads {} elements, writes {})", elements(reads), elements(writes))
}

/// A key, a label and the bytes.
fn memory(program: &Program, plan: &Prepared) -> [(&'static str, &'static str, usize); 4] {
    let weights = |are_state| {
        let chosen = program.shared.weights.tensors.iter().filter(|weight| weight.is_state == are_state);
        chosen.map(|weight| weight.layout.span()).sum()
    };
    [
        ("weights", "Weights in the file", weights(false)),
        ("folded", "Packed or folded, mostly in their place", plan.folded_bytes()),
        ("state", "State that calls change", weights(true)),
        ("call", "Peak of a call's temporaries and outputs", plan.peak_bytes()),
    ]
}
