//! A program's inputs, from the command line or made up.

use std::io;
use std::path::Path;

use super::files;
use crate::program::is_constant;
use crate::{DType, Kind, Port, Program, Tensor, Value, View, bf16, f16};

pub const HELP: &str = "\
Each INPUT is one of these:

  FILE.npy            The next input that is still missing
  FILE.npz            Inputs by the names of its arrays. NumPy's arr_0, arr_1, ... go in order
  FILE.safetensors    Inputs by the names of its tensors
  NAME=FILE           The input of that name, from a file with one tensor
  NAME=NUMBER         An input that is an integer

A nested input is named by its path, such as past.0.keys. `primfuse explain` lists the names.
float32 may stand in for bfloat16, which NumPy lacks.";

/// For each of the signature's inputs, what it is to be.
pub struct Inputs(Vec<Option<Value>>);

impl Inputs {
    pub fn parse(program: &Program, words: &[String]) -> io::Result<Self> {
        let ports = &program.signature().inputs;
        let (mut inputs, mut unnamed) = (Self(ports.iter().map(|_| None).collect()), Vec::new());
        for word in words {
            // A path may have an equals sign too.
            let named = word.split_once('=').filter(|_| !Path::new(word).exists());
            let Some((name, source)) = named else {
                let position = |name: &str| name.strip_prefix("arr_")?.parse::<usize>().ok();
                let mut tensors = files::read(word.as_ref())?;
                tensors.sort_by_key(|(name, _)| name.as_deref().and_then(position));
                for (name, tensor) in tensors {
                    match name.filter(|name| position(name).is_none() || program.position_of(name).is_ok()) {
                        Some(name) => {
                            inputs.set(ports, program.position_of(&name)?, Value::Tensor(tensor))?
                        }
                        None => unnamed.push(tensor),
                    }
                }
                continue;
            };
            let value = match source.parse() {
                Ok(number) => Value::Int(number),
                Err(_) => match <[_; 1]>::try_from(files::read(source.as_ref())?) {
                    Ok([(_, only)]) => Value::Tensor(only),
                    Err(all) => {
                        return Err(io::Error::other(format!(
                            "{source} holds {} tensors, and `{name}` takes one",
                            all.len()
                        )));
                    }
                },
            };
            inputs.set(ports, program.position_of(name)?, value)?;
        }
        for tensor in unnamed {
            let free =
                (0..ports.len()).find(|&number| inputs.0[number].is_none() && !is_constant(&ports[number]));
            let free =
                free.ok_or_else(|| io::Error::other(format!("there are too many inputs for {program:?}")))?;
            program.signature().check_positional(free)?;
            inputs.set(ports, free, Value::Tensor(tensor))?;
        }
        Ok(inputs)
    }

    fn set(&mut self, ports: &[Port], number: usize, value: Value) -> io::Result<()> {
        let value = match (value, &ports[number].kind) {
            (Value::Tensor(own), Kind::Tensor { dtype: DType::BF16, .. }) => {
                Value::Tensor(own.recast(DType::BF16))
            }
            (Value::Tensor(own), Kind::Int(_)) if own.shape().is_empty() && own.dtype() == DType::I64 => {
                Value::Int(own.as_slice()?[0])
            }
            (other, _) => other,
        };
        match self.0[number].replace(value) {
            Some(_) => Err(io::Error::other(format!("the input `{}` is given twice", ports[number].name))),
            None => Ok(()),
        }
    }

    /// They are writable, since the files stay as they are anyway.
    pub fn views(&mut self) -> Vec<Option<Value<View<'_>>>> {
        fn view(value: &mut Value) -> Value<View<'_>> {
            match value {
                Value::Tensor(tensor) => tensor.into(),
                other => other.as_constant().as_ref().map_or(Value::None, Value::from),
            }
        }
        self.0.iter_mut().map(|input| input.as_mut().map(view)).collect()
    }

    /// Each given input with its port.
    pub fn iter<'a>(&'a self, program: &'a Program) -> impl Iterator<Item = (&'a str, &'a Value)> {
        program
            .signature()
            .inputs
            .iter()
            .zip(&self.0)
            .filter_map(|(port, input)| Some((&*port.name, input.as_ref()?)))
    }
}

/// The inputs of a subcommand that can make up those that are missing.
#[derive(clap::Args)]
pub struct Examples {
    /// Files or integers. Inputs that are left out are random
    #[arg(value_name = "INPUT")]
    inputs: Vec<String>,
    /// The shape of a random input, such as input_ids=8x128. Other inputs with the same dynamic dims follow it
    /// [default: the shape that it was exported with]
    #[arg(long = "shape", value_name = "NAME=SHAPE", value_parser = named_shape)]
    shapes: Vec<(String, Vec<usize>)>,
}

fn named_shape(word: &str) -> Result<(String, Vec<usize>), &'static str> {
    let parse = |(name, sizes): (&str, &str)| {
        Some((
            name.into(),
            sizes.split(['x', ',']).map(|size| size.trim().parse().ok()).collect::<Option<_>>()?,
        ))
    };
    word.rsplit_once('=').and_then(parse).ok_or("expected a name and sizes, such as input_ids=8x128")
}

impl Examples {
    pub fn inputs(&self, program: &Program) -> io::Result<Inputs> {
        let (ports, mut inputs) = (&program.signature().inputs, Inputs::parse(program, &self.inputs)?);
        for (name, shape) in &self.shapes {
            let number = program.position_of(name)?;
            let Kind::Tensor { dtype, .. } = ports[number].kind else {
                return Err(io::Error::other(format!("`{name}` is no tensor")));
            };
            inputs.set(ports, number, Value::Tensor(random(dtype, shape)?))?;
        }
        let mut known = Vec::new();
        for (port, input) in ports.iter().zip(&inputs.0) {
            if let Some(Value::Tensor(tensor)) = input {
                known.extend(
                    port.kind
                        .dims()
                        .iter()
                        .map(|dim| &dim.size)
                        .zip(tensor.shape().iter().map(|&size| size as f64)),
                );
            }
        }
        let size = |dim: &crate::Dim| {
            let given =
                dim.size.evaluate(&|symbol| known.iter().find(|own| own.0 == symbol).map(|own| own.1));
            given.map(|size| size as i64).or(dim.example).unwrap_or(2)
        };
        for (port, input) in ports.iter().zip(&mut inputs.0).filter(|(_, input)| input.is_none()) {
            *input = match &port.kind {
                Kind::Tensor { dtype, shape } => Some(Value::Tensor(random(
                    *dtype,
                    &shape.iter().map(|dim| size(dim) as usize).collect::<Vec<_>>(),
                )?)),
                Kind::Int(dim) => Some(Value::Int(size(dim))),
                Kind::Computed | Kind::Constant(_) => None,
            };
        }
        Ok(inputs)
    }
}

/// Floats are uniform in [-1, 1). Integers are 0 or 1, which suits indices and masks alike.
fn random(dtype: DType, shape: &[usize]) -> io::Result<Tensor> {
    let mut generator = fastrand::Rng::with_seed(0);
    let mut bytes = Vec::new();
    let length = crate::view::count(shape)? * dtype.bytes();
    bytes
        .try_reserve_exact(length)
        .map_err(|_| io::Error::other(format!("cannot allocate a {dtype}{shape:?}")))?;
    while bytes.len() < length {
        let real = 2.0 * generator.f32() - 1.0;
        match dtype {
            DType::F16 => bytes.extend(f16::from_f32(real).to_le_bytes()),
            DType::BF16 => bytes.extend(bf16::from_f32(real).to_le_bytes()),
            DType::F32 => bytes.extend(real.to_le_bytes()),
            DType::F64 => bytes.extend(f64::from(real).to_le_bytes()),
            _ => bytes.extend(&u64::from(real > 0.0).to_le_bytes()[..dtype.bytes()]),
        }
    }
    Ok(Tensor::from_bytes(dtype, shape, &bytes)?)
}
