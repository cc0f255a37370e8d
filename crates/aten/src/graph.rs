//! The ATen graph, as an importer hands it over, and what decomposing it gives.

use std::sync::Arc;

use primfuse_ir::{DType, Error, Program, Size};

/// Calls of ATen operators, in order. Operators are found by name, and arguments by position or name.
#[derive(Clone, Debug, PartialEq)]
pub struct Graph {
    pub calls: Vec<Call>,
    /// Each is a tensor, a number or `None`.
    pub outputs: Vec<Argument>,
    /// What `torch.get_default_dtype()` gives: the float dtype of a result whose arguments name none.
    pub default_dtype: DType,
    /// For each input, whether its elements are the same in every call. Inputs past the end may change.
    pub constant_inputs: Vec<bool>,
}

impl Default for Graph {
    fn default() -> Self {
        Self {
            calls: Vec::new(),
            outputs: Vec::new(),
            default_dtype: DType::F32,
            constant_inputs: Vec::new(),
        }
    }
}

impl Graph {
    /// Adds a call, and gives its result.
    pub fn push(&mut self, call: Call) -> Argument {
        self.calls.push(call);
        Argument::Result(self.calls.len() - 1)
    }
}

impl Call {
    pub fn new(operator: &str, positional: impl Into<Vec<Argument>>) -> Self {
        Self { operator: operator.into(), positional: positional.into(), named: Vec::new(), source: None }
    }

    pub fn arguments(&self) -> impl Iterator<Item = &Argument> {
        self.positional.iter().chain(self.named.iter().map(|(_, argument)| argument))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// Such as `aten.add.Tensor`, `prims.fma.default`, `operator.getitem` or `torch.sym_float`.
    pub operator: String,
    pub positional: Vec<Argument>,
    pub named: Vec<(String, Argument)>,
    /// The user's `file:line`.
    pub source: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    /// The graph's input with this number.
    Input(usize),
    /// The result of the call with this number. Several results are a list, which `operator.getitem` opens.
    Result(usize),
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A string, or by name a device (`cpu`), a layout (`strided`), a memory format (`channels_last`) or an
    /// operator.
    Text(String),
    DType(DType),
    List(Vec<Argument>),
    /// The body of a higher-order operator. It sees nothing but its own inputs.
    Graph(Arc<Graph>),
}

macro_rules! argument_from {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for Argument {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
argument_from!(bool => Bool, i64 => Int, f64 => Float, &str => Text, DType => DType);

impl<const N: usize> From<[i64; N]> for Argument {
    fn from(values: [i64; N]) -> Self {
        Self::List(values.map(Self::Int).into())
    }
}

impl<T: Into<Argument>> From<Option<T>> for Argument {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, T::into)
    }
}

impl<T: Into<Argument> + Copy> From<&[T]> for Argument {
    fn from(values: &[T]) -> Self {
        Self::List(values.iter().map(|&value| value.into()).collect())
    }
}

/// What is known of an input at compile time. An explicit storage offset, as in `as_strided`, counts from a
/// tensor input's first element.
#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    Tensor {
        dtype: DType,
        shape: Vec<Size>,
        strides: Vec<Size>,
    },
    Int(Size),
    /// A number whose value arrives with each call: a `Float` as a float64, a `Bool` as a bool.
    Float,
    Bool,
    /// The first output of a program that [`Decomposed::measures`]. Such outputs follow the graph's own inputs.
    Measured(Site, Size),
}

/// Names a place in a graph where a size depends on elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Site(pub i64);

/// A graph as primitives.
#[derive(Clone, Debug)]
pub struct Decomposed {
    /// Its parameters are the inputs that are not integers, in order, and then an int64 seed if `takes_seed`.
    pub program: Program,
    pub takes_seed: bool,
    /// Set if the program only finds a size that depends on elements. It then writes to no input, and its outputs
    /// are an integer and some tensors. Add those to the inputs, decompose the graph again, and keep the seed.
    pub measures: Option<Site>,
    pub outputs: Vec<Output>,
}

/// How to make an output of the ATen graph from the inputs and the program's results.
#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    None,
    Int(Size),
    /// The number in this scalar result, which is a float64, an int64 or a bool.
    Number(usize),
    /// The tensor itself.
    Whole(Base),
    /// Shares the base's memory. The offset counts from the base's first byte, in elements of the view's dtype.
    View {
        base: Base,
        dtype: DType,
        shape: Vec<Size>,
        strides: Vec<Size>,
        offset: Size,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// An input of the ATen graph.
    Input(usize),
    /// A result of the program, with a fresh destination.
    Result(usize),
}

/// Why a graph has no decomposition.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The number of the call at fault.
    pub call: Option<usize>,
    pub error: Error,
}
