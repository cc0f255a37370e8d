//! What a program takes and gives, and the check of a caller's inputs against that.

use std::fmt;

use primfuse_ir::{DType, Error, ErrorKind, Result};

use crate::Tree;
use crate::expression::{Expression, Property};

#[derive(Clone, Debug)]
pub struct Signature {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The parameters of `forward` by name, with the inputs as leaves.
    pub arguments: Tree,
    /// How many of those may go by position. A file does not say in which order `forward` has its keyword arguments.
    pub positional: usize,
    /// With the outputs as leaves.
    pub results: Tree,
    pub constraints: Vec<Constraint>,
}

/// An input or an output. A nested one is named by its path, such as `past.0.keys`.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Tensor {
        dtype: DType,
        shape: Vec<Dim>,
    },
    Int(Dim),
    /// An output of which nothing is known before it is computed: a float, a bool, or any of a built program's.
    Computed,
    /// Exporting fixed its value.
    Constant(Constant),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Constant {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
}

#[derive(Clone, Debug)]
pub struct Dim {
    pub size: Expression,
    /// Its value for the inputs that the program was exported with, unless it depends on elements.
    pub example: Option<i64>,
}

/// Something that has to hold of the inputs' sizes.
#[derive(Clone, Debug)]
pub struct Constraint {
    pub text: String,
    pub holds: Expression,
}

/// A caller's input. A number has itself as its only size.
#[derive(Clone, Copy, Debug)]
pub struct Given<'a> {
    pub shape: &'a [i64],
    pub strides: &'a [i64],
}

impl From<i64> for Dim {
    fn from(size: i64) -> Self {
        Self { size: Expression::Number(size as f64), example: Some(size) }
    }
}

/// A dim that may have any size, which is the same wherever its name appears.
impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        Self { size: Expression::Symbol(name.into()), example: None }
    }
}

impl Dim {
    pub fn is_fixed(&self) -> bool {
        matches!(self.size, Expression::Number(_))
    }
}

impl Kind {
    pub fn dims(&self) -> &[Dim] {
        match self {
            Kind::Tensor { shape, .. } => shape,
            Kind::Int(dim) => std::slice::from_ref(dim),
            Kind::Computed | Kind::Constant(_) => &[],
        }
    }
}

/// A symbol, its value, and the input and the dim that gave it.
type Binding<'a> = (&'a Expression, f64, usize, usize);

fn bound(bindings: &[Binding], symbol: &Expression) -> Option<f64> {
    bindings.iter().find(|binding| binding.0 == symbol).map(|binding| binding.1)
}

impl Signature {
    /// Fails if this input goes only by name.
    pub fn check_positional(&self, input: usize) -> Result<()> {
        let leaves = self.arguments.children()[..self.positional].iter().map(|(_, own)| own.leaves());
        if input < leaves.sum() {
            return Ok(());
        }
        let name = &self.inputs[input].name;
        Err(Error::new(
            ErrorKind::Type,
            format!("the input `{name}` was exported by name, so give it by name"),
        ))
    }

    /// There is one for each input.
    pub fn check(&self, given: &[Given]) -> Result<()> {
        let mismatch = |input: usize, why: String| {
            let (Port { name, kind }, shape) = (&self.inputs[input], given[input].shape);
            let got = if matches!(kind, Kind::Int(_)) {
                format!("is {}", shape[0])
            } else {
                format!("has shape {shape:?}")
            };
            Error::new(
                ErrorKind::Value,
                format!("the input `{name}` {got}, but the program takes {kind}{why}"),
            )
        };
        let mut dims = Vec::new();
        for (input, (port, own)) in self.inputs.iter().zip(given).enumerate() {
            if port.kind.dims().len() != own.shape.len() && !matches!(port.kind, Kind::Constant(_)) {
                return Err(mismatch(input, String::new()));
            }
            dims.extend(port.kind.dims().iter().enumerate().map(|(dim, own)| (&own.size, input, dim)));
        }
        // A plain symbol tells its value best.
        dims.sort_by_key(|(size, ..)| !matches!(size, Expression::Symbol(_)));
        let mut bindings: Vec<Binding> = Vec::new();
        for &(size, input, dim) in &dims {
            let actual = given[input].shape[dim] as f64;
            bindings
                .extend(solved(size, actual, &bindings).map(|(symbol, value)| (symbol, value, input, dim)));
            if size.evaluate(&|symbol| bound(&bindings, symbol)).is_some_and(|expected| expected != actual) {
                return Err(mismatch(
                    input,
                    match size {
                        Expression::Number(_) => ". To let a size vary, export with dynamic_shapes".into(),
                        _ if bindings.last().is_some_and(|last| (last.2, last.3) == (input, dim)) => {
                            String::new()
                        }
                        _ => self.values_in(size, &bindings, given),
                    },
                ));
            }
        }
        let leaf = |leaf: &Expression| property(leaf, given).or_else(|| bound(&bindings, leaf));
        match self.constraints.iter().find(|own| own.holds.evaluate(&leaf) == Some(0.0)) {
            None => Ok(()),
            Some(Constraint { text, holds }) => {
                let values = self.values_in(holds, &bindings, given);
                let fix = "Keep to it, or export again with other dynamic_shapes";
                Err(Error::new(
                    ErrorKind::Value,
                    format!("the program was exported for {text}{values}. {fix}"),
                ))
            }
        }
    }

    /// Says where the expression's symbols and sizes come from.
    fn values_in(&self, expression: &Expression, bindings: &[Binding], given: &[Given]) -> String {
        let mut notes: Vec<String> = Vec::new();
        for leaf in expression.leaves() {
            let note = match (leaf, bindings.iter().find(|binding| binding.0 == leaf)) {
                (_, Some(&(symbol, value, input, dim))) => {
                    format!("{symbol} is {value} by dim {dim} of `{}`", self.inputs[input].name)
                }
                (&Expression::Input(input, Property::Value), _) => {
                    format!("`{}` is {}", self.inputs[input].name, property(leaf, given).unwrap_or(f64::NAN))
                }
                (&Expression::Input(input, _), _) => {
                    format!("`{}` has shape {:?}", self.inputs[input].name, given[input].shape)
                }
                _ => continue,
            };
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
        notes
            .iter()
            .enumerate()
            .map(|(number, note)| format!("{} {note}", if number == 0 { ", and here" } else { " and" }))
            .collect()
    }
}

fn property(leaf: &Expression, given: &[Given]) -> Option<f64> {
    let &Expression::Input(input, property) = leaf else { return None };
    let value = match property {
        Property::Value => given[input].shape.first(),
        Property::Size(dim) => given[input].shape.get(dim),
        Property::Stride(dim) => given[input].strides.get(dim),
    };
    value.map(|&value| value as f64)
}

/// The value of the one unknown symbol in a size such as `2*s0 + 1`, rounded to an integer.
fn solved<'a>(size: &'a Expression, actual: f64, bindings: &[Binding]) -> Option<(&'a Expression, f64)> {
    let unknown = size.leaves().into_iter().find(|symbol| bound(bindings, symbol).is_none())?;
    let at = |value| {
        size.evaluate(&|symbol| if symbol == unknown { Some(value) } else { bound(bindings, symbol) })
    };
    let (start, slope) = (at(0.0)?, at(1.0)? - at(0.0)?);
    let is_linear = slope != 0.0 && at(1001.0)? == start + 1001.0 * slope;
    is_linear.then(|| (unknown, ((actual - start) / slope).round()))
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Kind::Tensor { dtype, shape } => {
                write!(
                    f,
                    "{dtype}[{}]",
                    shape.iter().map(|dim| dim.size.to_string()).collect::<Vec<_>>().join(", ")
                )
            }
            Kind::Int(dim) => write!(f, "the integer {}", dim.size),
            Kind::Computed => f.write_str("?"),
            Kind::Constant(constant) => constant.fmt(f),
        }
    }
}

impl fmt::Display for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Constant::None => f.write_str("None"),
            Constant::Bool(value) => f.write_str(if *value { "True" } else { "False" }),
            Constant::Int(value) => value.fmt(f),
            Constant::Float(value) => write!(f, "{value:?}"),
            Constant::Text(text) => write!(f, "{text:?}"),
        }
    }
}
