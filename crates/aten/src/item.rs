//! What passes between calls, and its conversion to and from the types that operators are written with.

use std::fmt;
use std::sync::Arc;

use primfuse_ir::{DType, Result, Size};

use crate::error::{bail, ensure, error};
use crate::layout::MemoryFormat;
use crate::measure::measure;
use crate::scalar::Scalar;
use crate::shape::Ask;
use crate::tensor::Tensor;
use crate::{Argument, Graph};

#[derive(Clone, Debug, Default)]
pub enum Item {
    #[default]
    None,
    /// A tensor, or a number that is neither `Bool` nor `Int`.
    Tensor(Tensor),
    Bool(bool),
    Int(Size),
    Text(String),
    DType(DType),
    List(Vec<Item>),
    Graph(Arc<Graph>),
}

impl Item {
    /// An argument's meaning, given those of the inputs and of the calls so far.
    pub fn resolve(argument: &Argument, inputs: &[Item], results: &[Item]) -> Result<Item> {
        let missing = || error!(Value, "the graph has no {argument:?} at this point");
        Ok(match argument {
            Argument::Input(number) => inputs.get(*number).ok_or_else(missing)?.clone(),
            Argument::Result(number) => results.get(*number).ok_or_else(missing)?.clone(),
            Argument::None => Item::None,
            Argument::Bool(value) => Item::Bool(*value),
            Argument::Int(value) => Item::Int((*value).into()),
            Argument::Float(value) => Item::Tensor((*value).into()),
            Argument::Text(text) => Item::Text(text.clone()),
            Argument::DType(dtype) => Item::DType(*dtype),
            Argument::Graph(graph) => Item::Graph(graph.clone()),
            Argument::List(list) => Item::List(
                list.iter().map(|each| Item::resolve(each, inputs, results)).collect::<Result<_>>()?,
            ),
        })
    }

    /// Replaces each tensor, at any depth.
    pub fn map_tensors(self, change: &mut impl FnMut(Tensor) -> Result<Tensor>) -> Result<Item> {
        match self {
            Item::Tensor(tensor) if !tensor.is_number() => change(tensor).map(Item::Tensor),
            Item::List(list) => {
                list.into_iter().map(|item| item.map_tensors(change)).collect::<Result<_>>().map(Item::List)
            }
            other => Ok(other),
        }
    }

    fn unexpected<T>(self, expected: &str) -> Result<T> {
        let late = matches!(self, Item::Tensor(number) if number.is_number() && number.known().is_none());
        ensure!(!late, Unsupported, "{expected} is needed at compile time, but is only known at run time");
        bail!(Type, "expected {expected}, but got {self}")
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Item::None => f.write_str("None"),
            Item::Tensor(tensor) => write!(f, "{tensor}"),
            Item::Bool(value) => write!(f, "{value}"),
            Item::Int(size) => write!(f, "{}", size.hint()),
            Item::Text(text) => write!(f, "{text:?}"),
            Item::DType(dtype) => write!(f, "{dtype}"),
            Item::Graph(_) => f.write_str("<graph>"),
            Item::List(list) => {
                write!(f, "[{}]", list.iter().map(Item::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// A type that a parameter may have.
pub trait FromItem: Sized {
    /// Whether such a parameter takes part in broadcasting and promotion.
    const OPERAND: bool = false;
    /// Whether it defaults to `None`.
    const OPTIONAL: bool = false;

    fn from_item(item: Item) -> Result<Self>;
}

impl FromItem for Item {
    fn from_item(item: Item) -> Result<Self> {
        Ok(item)
    }
}

impl FromItem for Tensor {
    const OPERAND: bool = true;

    fn from_item(item: Item) -> Result<Self> {
        match item {
            Item::Tensor(tensor) => Ok(tensor),
            Item::Bool(value) => Ok(value.into()),
            Item::Int(size) => Ok((&size).into()),
            other => other.unexpected("a tensor or a number"),
        }
    }
}

impl FromItem for Scalar {
    fn from_item(item: Item) -> Result<Self> {
        let tensor = Tensor::from_item(item)?;
        ensure!(tensor.rank() == 0, Type, "expected a number, but got {tensor}");
        Ok(Scalar::of(tensor))
    }
}

impl FromItem for Size {
    fn from_item(item: Item) -> Result<Self> {
        match item {
            Item::Int(size) => Ok(size),
            Item::Bool(value) => Ok(i64::from(value).into()),
            Item::Tensor(number) if number.is_number() && !number.dtype().is_float() => {
                let known = Scalar::of(number).specialize().map(|literal| literal.to_i64().into());
                known.map_or_else(|| Ok(measure(number, [])?.0), Ok)
            }
            other => other.unexpected("an integer"),
        }
    }
}

impl FromItem for i64 {
    fn from_item(item: Item) -> Result<Self> {
        Ok(Size::from_item(item)?.specialize())
    }
}

impl FromItem for bool {
    fn from_item(item: Item) -> Result<Self> {
        Ok(!Size::from_item(item)?.equals(0))
    }
}

impl FromItem for String {
    fn from_item(item: Item) -> Result<Self> {
        if let Item::Text(text) = item { Ok(text) } else { item.unexpected("a string") }
    }
}

impl FromItem for Arc<Graph> {
    fn from_item(item: Item) -> Result<Self> {
        if let Item::Graph(graph) = item { Ok(graph) } else { item.unexpected("a graph") }
    }
}

impl FromItem for DType {
    fn from_item(item: Item) -> Result<Self> {
        match item {
            Item::DType(dtype) => Ok(dtype),
            Item::Text(name) => bail!(Unsupported, "primfuse has no dtype {name}"),
            other => other.unexpected("a dtype"),
        }
    }
}

impl FromItem for MemoryFormat {
    fn from_item(item: Item) -> Result<Self> {
        let name = String::from_item(item)?;
        let mut formats =
            [Self::Contiguous, Self::Preserve, Self::ChannelsLast, Self::ChannelsLast3d].into_iter();
        let found = formats.find(|format| format.name() == name.trim_end_matches("_format"));
        found.ok_or_else(|| error!(Type, "{name:?} is not a memory format"))
    }
}

impl<T: FromItem> FromItem for Option<T> {
    const OPERAND: bool = T::OPERAND;
    const OPTIONAL: bool = true;

    fn from_item(item: Item) -> Result<Self> {
        if let Item::None = item { Ok(None) } else { T::from_item(item).map(Some) }
    }
}

impl<T: FromItem> FromItem for Vec<T> {
    /// One element may stand for a list of one, as in a schema's `int[1]`.
    fn from_item(item: Item) -> Result<Self> {
        if let Item::List(list) = item {
            list.into_iter().map(T::from_item).collect()
        } else {
            Ok(vec![T::from_item(item)?])
        }
    }
}

impl<T: FromItem, const N: usize> FromItem for [T; N] {
    fn from_item(item: Item) -> Result<Self> {
        Vec::from_item(item)?.try_into().map_err(|_| error!(Runtime, "expected a list of {N} elements"))
    }
}

macro_rules! arguments {
    ($($type:ty: $value:pat => $item:expr),*) => {$(
        impl From<$type> for Item {
            fn from($value: $type) -> Item {
                $item
            }
        }
    )*};
}
// What one operator may pass to another.
arguments!(
    Tensor: tensor => Item::Tensor(tensor),
    Scalar: scalar => Item::Tensor(*scalar),
    f64: value => Item::Tensor(value.into()),
    bool: value => Item::Bool(value),
    Size: size => Item::Int(size),
    &Size: size => Item::Int(size.clone()),
    i64: value => Item::Int(value.into()),
    i32: value => i64::from(value).into(),
    usize: value => (value as i64).into(),
    DType: dtype => Item::DType(dtype),
    MemoryFormat: format => Item::Text(format.name().into())
);

impl<T: Into<Item>> From<Option<T>> for Item {
    fn from(value: Option<T>) -> Item {
        value.map_or(Item::None, T::into)
    }
}

impl<T: Into<Item>> From<Vec<T>> for Item {
    fn from(values: Vec<T>) -> Item {
        Item::List(values.into_iter().map(T::into).collect())
    }
}

impl<T: Into<Item>, const N: usize> From<[T; N]> for Item {
    fn from(values: [T; N]) -> Item {
        Vec::from(values).into()
    }
}

/// A type that an operator may return.
pub trait IntoItem {
    fn into_item(self) -> Result<Item>;
}

macro_rules! into_item {
    ($($type:ty: $value:pat => $item:expr),*) => {$(
        impl IntoItem for $type {
            fn into_item(self) -> Result<Item> {
                let $value = self;
                Ok($item)
            }
        }
    )*};
}
into_item!(
    (): () => Item::None,
    Item: item => item,
    Size: size => Item::Int(size),
    bool: value => Item::Bool(value),
    // An operator's result is a tensor even if it was computed from numbers alone.
    Tensor: tensor => Item::Tensor(if tensor.is_number() { tensor.value().into() } else { tensor }),
    Scalar: scalar => match (scalar.as_size(), scalar.known()) {
        (Some(size), _) => Item::Int(size),
        (_, Some(known)) if scalar.dtype() == DType::Bool => Item::Bool(known != 0.0),
        _ => Item::Tensor(*scalar),
    }
);

impl<T: IntoItem> IntoItem for Result<T> {
    fn into_item(self) -> Result<Item> {
        self?.into_item()
    }
}

impl<T: IntoItem> IntoItem for Option<T> {
    fn into_item(self) -> Result<Item> {
        self.map_or(Ok(Item::None), T::into_item)
    }
}

impl<T: IntoItem> IntoItem for Vec<T> {
    fn into_item(self) -> Result<Item> {
        self.into_iter().map(T::into_item).collect::<Result<_>>().map(Item::List)
    }
}

impl<T: IntoItem, const N: usize> IntoItem for [T; N] {
    fn into_item(self) -> Result<Item> {
        Vec::from(self).into_item()
    }
}
