//! What a program is given, and what it gives.

use std::sync::Arc;

use primfuse_ir::{Error, ErrorKind, Result};
use primfuse_pt2::{Constant, Signature};

use crate::{Tensor, View};

/// An output or, as `Value<View>`, an input.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<T = Tensor> {
    Tensor(T),
    Int(i64),
    Float(f64),
    Bool(bool),
    Text(String),
    None,
}

macro_rules! inputs {
    ($($type:ty => $variant:ident),*) => {$(
        impl<'a> From<$type> for Value<View<'a>> {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
inputs!(
    View<'a> => Tensor, &'a Tensor => Tensor, &'a mut Tensor => Tensor, i64 => Int, f64 => Float, bool => Bool,
    &str => Text
);

impl<T> From<&Constant> for Value<T> {
    fn from(constant: &Constant) -> Self {
        match constant {
            Constant::None => Self::None,
            Constant::Bool(value) => Self::Bool(*value),
            Constant::Int(value) => Self::Int(*value),
            Constant::Float(value) => Self::Float(*value),
            Constant::Text(text) => Self::Text(text.clone()),
        }
    }
}

impl<T> Value<T> {
    /// All but a tensor.
    pub(crate) fn as_constant(&self) -> Option<Constant> {
        Some(match self {
            Self::Tensor(_) => return None,
            Self::None => Constant::None,
            Self::Bool(value) => Constant::Bool(*value),
            Self::Int(value) => Constant::Int(*value),
            Self::Float(value) => Constant::Float(*value),
            Self::Text(text) => Constant::Text(text.clone()),
        })
    }
}

/// The results of one call, in the order of [`Signature::outputs`].
#[derive(Clone, Debug)]
pub struct Outputs {
    pub(crate) signature: Arc<Signature>,
    pub(crate) values: Vec<Value>,
}

/// An output's position or its name.
pub trait Selector: std::fmt::Debug {
    #[doc(hidden)]
    fn position(&self, signature: &Signature) -> Option<usize>;
}

impl Selector for usize {
    fn position(&self, signature: &Signature) -> Option<usize> {
        (*self < signature.outputs.len()).then_some(*self)
    }
}

impl Selector for &str {
    fn position(&self, signature: &Signature) -> Option<usize> {
        signature.outputs.iter().position(|port| port.name == *self)
    }
}

impl Outputs {
    fn position(&self, which: &impl Selector) -> Result<usize> {
        which.position(&self.signature).ok_or_else(|| {
            let names: Vec<&str> = self.iter().map(|(name, _)| name).collect();
            Error::new(
                ErrorKind::Index,
                format!("there is no output {which:?}. The outputs are: {}", names.join(", ")),
            )
        })
    }

    pub fn get(&self, which: impl Selector) -> Result<&Value> {
        Ok(&self.values[self.position(&which)?])
    }

    /// Fails if the output is no tensor.
    pub fn tensor(&self, which: impl Selector) -> Result<&Tensor> {
        let Value::Tensor(tensor) = &self.values[self.position(&which)?] else {
            return Err(no_tensor(&which));
        };
        Ok(tensor)
    }

    /// The same without copying, and dropping the others.
    pub fn into_tensor(mut self, which: impl Selector) -> Result<Tensor> {
        let Value::Tensor(tensor) = self.values.swap_remove(self.position(&which)?) else {
            return Err(no_tensor(&which));
        };
        Ok(tensor)
    }

    /// Each output with its name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.signature.outputs.iter().map(|port| port.name.as_str()).zip(&self.values)
    }

    pub fn into_values(self) -> Vec<Value> {
        self.values
    }
}

fn no_tensor(which: &impl Selector) -> Error {
    Error::new(ErrorKind::Type, format!("the output {which:?} is not a tensor"))
}
