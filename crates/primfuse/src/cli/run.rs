//! `primfuse run`: one call, from files to a file or to the terminal.

use std::io::{self, Write};
use std::path::PathBuf;

use primfuse_pt2::{Constant, Kind, Port};
use serde_json::{Value as Json, json};

use super::Model;
use super::examples::{HELP, Inputs};
use super::files::{self, Format};
use crate::{DType, Tensor, Value, bf16, f16};

const EXAMPLES: &str = "\
Examples:
  primfuse run resnet.pt2 image.npy --output logits.npy
  primfuse run bert.pt2 input_ids=ids.npy attention_mask=mask.npy --output states.npz
  primfuse run bert.pt2 batch.safetensors --json";

/// How many elements of a tensor the terminal shows.
const SHOWN: usize = 6;

/// Run an exported model once
#[derive(clap::Args)]
#[command(after_long_help = format!("{HELP}\n\n{EXAMPLES}"))]
pub struct Run {
    #[command(flatten)]
    model: Model,
    /// Files or integers
    #[arg(value_name = "INPUT")]
    inputs: Vec<String>,
    /// Write the outputs to this .npy, .npz or .safetensors file. Without it, --json prints all their elements
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Make the model's random numbers repeatable
    #[arg(long, value_name = "N")]
    seed: Option<i64>,
}

impl Run {
    pub fn run(self, terminal: &mut impl Write) -> io::Result<()> {
        let format = self.output.as_deref().map(Format::of).transpose()?;
        let program = self.model.load()?;
        let is_array =
            |port: &&Port| !matches!(port.kind, Kind::Constant(Constant::None | Constant::Text(_)));
        let arrays = program.signature().outputs.iter().filter(is_array).count();
        if format == Some(Format::Npy) && arrays != 1 {
            return Err(io::Error::other(format!(
                "a .npy file holds one array, and the model gives {arrays}. Use .npz or .safetensors"
            )));
        }
        self.seed.into_iter().for_each(|seed| program.seed(seed));
        let outputs = program.run_on(&Inputs::parse(&program, &self.inputs)?.views(), Default::default())?;
        if let Some(path) = &self.output {
            let scalars: Vec<_> =
                outputs.iter().filter_map(|(name, value)| Some((name, scalar(value)?))).collect();
            let tensors = outputs.iter().filter_map(|(name, value)| {
                if let Value::Tensor(own) = value { Some((name, own)) } else { None }
            });
            let tensors: Vec<(&str, &Tensor)> =
                tensors.chain(scalars.iter().map(|(name, own)| (*name, own))).collect();
            files::write(path, &tensors)?;
        }
        if self.model.json {
            let described: Json =
                outputs.iter().map(|(name, value)| describe(name, value, self.output.is_none())).collect();
            return writeln!(terminal, "{}", json!({ "outputs": described }));
        }
        outputs.iter().try_for_each(|(name, value)| {
            let Value::Tensor(tensor) = value else {
                return writeln!(terminal, "{name}: {}", summary(value));
            };
            let first: Vec<String> =
                elements(tensor).take(SHOWN).map(|own| own.to_string().replace('"', "")).collect();
            let more = if tensor.shape().iter().product::<usize>() > SHOWN { " ..." } else { "" };
            writeln!(terminal, "{name}: {} {}{more}", summary(value), first.join(" "))
        })
    }
}

/// A number as a tensor with no dims.
fn scalar(value: &Value) -> Option<Tensor> {
    match *value {
        Value::Int(own) => Tensor::new(vec![own], &[]).ok(),
        Value::Float(own) => Tensor::new(vec![own], &[]).ok(),
        Value::Bool(own) => Tensor::new(vec![own], &[]).ok(),
        _ => None,
    }
}

pub fn summary(value: &Value) -> String {
    match value {
        Value::Tensor(tensor) => format!("{}{:?}", tensor.dtype(), tensor.shape()),
        other => other.as_constant().map(|own| own.to_string()).unwrap_or_default(),
    }
}

pub fn describe(name: &str, value: &Value, with_elements: bool) -> Json {
    let value = match value {
        Value::Tensor(tensor) => {
            let mut described =
                json!({ "name": name, "dtype": tensor.dtype().name(), "shape": tensor.shape() });
            if with_elements {
                described["elements"] = elements(tensor).collect();
            }
            return described;
        }
        Value::Int(own) => json!(own),
        Value::Float(own) => real(*own),
        Value::Bool(own) => json!(own),
        Value::Text(own) => json!(own),
        Value::None => Json::Null,
    };
    json!({ "name": name, "value": value })
}

/// With the fewest digits that tell it apart in its own type. JSON has no numbers for `inf`, `-inf` and `NaN`, so they
/// are those strings.
fn real(value: impl ToString) -> Json {
    let text = value.to_string();
    text.parse().ok().and_then(serde_json::Number::from_f64).map_or(Json::String(text), Json::Number)
}

/// In row-major order.
fn elements(tensor: &Tensor) -> Box<dyn Iterator<Item = Json> + '_> {
    fn each<'a, T: crate::Element>(
        tensor: &'a Tensor,
        show: fn(T) -> Json,
    ) -> Box<dyn Iterator<Item = Json> + 'a> {
        Box::new(tensor.as_slice::<T>().unwrap_or_default().iter().map(move |&own| show(own)))
    }
    match tensor.dtype() {
        DType::Bool => each::<bool>(tensor, Json::from),
        DType::U8 => each::<u8>(tensor, Json::from),
        DType::I8 => each::<i8>(tensor, Json::from),
        DType::I16 => each::<i16>(tensor, Json::from),
        DType::I32 => each::<i32>(tensor, Json::from),
        DType::I64 => each::<i64>(tensor, Json::from),
        DType::F16 => each::<f16>(tensor, real),
        DType::BF16 => each::<bf16>(tensor, real),
        DType::F32 => each::<f32>(tensor, real),
        DType::F64 => each::<f64>(tensor, real),
    }
}
