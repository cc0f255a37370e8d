//! The parts of the JSON that matter, as `torch/_export/serde/schema.yaml` specifies them in major version 8.

use std::borrow::Cow;
use std::collections::BTreeMap;

use primfuse_ir::{DType, Result};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::unsupported;

pub const MAJOR_VERSION: u32 = 8;

#[derive(Deserialize)]
pub struct Versioned {
    pub schema_version: Version,
}

#[derive(Deserialize)]
pub struct Version {
    pub major: u32,
}

#[derive(Deserialize)]
pub struct ExportedProgram<'a> {
    #[serde(borrow)]
    pub graph_module: GraphModule<'a>,
    pub range_constraints: BTreeMap<String, RangeConstraint>,
    pub schema_version: Version,
    #[serde(default)]
    pub torch_version: String,
    #[serde(default)]
    pub guards_code: Vec<String>,
}

#[derive(Deserialize)]
pub struct RangeConstraint {
    pub min_val: Option<f64>,
    pub max_val: Option<f64>,
}

#[derive(Deserialize)]
pub struct GraphModule<'a> {
    #[serde(borrow)]
    pub graph: Graph<'a>,
    #[serde(borrow)]
    pub signature: GraphSignature<'a>,
    pub module_call_graph: Vec<ModuleCall>,
    #[serde(default)]
    pub treespec_namedtuple_fields: BTreeMap<String, NamedTuple>,
}

#[derive(Deserialize)]
pub struct ModuleCall {
    pub signature: Option<CallSignature>,
}

#[derive(Deserialize)]
pub struct CallSignature {
    pub in_spec: String,
    pub out_spec: String,
    pub forward_arg_names: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub struct NamedTuple {
    pub field_names: Vec<String>,
}

#[derive(Deserialize)]
pub struct Graph<'a> {
    #[serde(borrow)]
    pub inputs: Vec<Argument<'a>>,
    pub outputs: Vec<Argument<'a>>,
    pub nodes: Vec<Node<'a>>,
    pub tensor_values: FxHashMap<String, TensorMeta<'a>>,
    pub sym_int_values: FxHashMap<String, SymInt<'a>>,
}

#[derive(Deserialize)]
pub struct Node<'a> {
    pub target: String,
    #[serde(borrow)]
    pub inputs: Vec<NamedArgument<'a>>,
    pub outputs: Vec<Argument<'a>>,
    pub metadata: Metadata<'a>,
}

#[derive(Deserialize)]
pub struct Metadata<'a> {
    /// Most of the file is these, and few of them differ.
    #[serde(borrow)]
    pub stack_trace: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct NamedArgument<'a> {
    pub name: String,
    #[serde(borrow)]
    pub arg: Argument<'a>,
    pub kind: Option<u8>,
}

pub const POSITIONAL: u8 = 1;

#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

/// The schema has a union of its own for each kind of list item. Their variants are all among these.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::enum_variant_names, reason = "the names are the schema's")]
pub enum Argument<'a> {
    AsNone(IgnoredAny),
    AsName(String),
    AsTensor(Named),
    AsTensors(Vec<Named>),
    AsNestedTensors(Vec<Vec<Named>>),
    AsInt(i64),
    AsInts(Vec<i64>),
    AsIntLists(Vec<Vec<i64>>),
    AsFloat(Float),
    AsFloats(Vec<Float>),
    AsFloatLists(Vec<Vec<Float>>),
    AsBool(bool),
    AsBools(Vec<bool>),
    #[serde(alias = "as_operator")]
    AsString(String),
    AsStrings(Vec<String>),
    #[serde(alias = "as_sym_bool", alias = "as_sym_float", alias = "as_optional_tensor")]
    AsSymInt(Box<Argument<'a>>),
    #[serde(alias = "as_sym_bools", alias = "as_sym_floats", alias = "as_optional_tensors")]
    AsSymInts(Vec<Argument<'a>>),
    AsScalarType(ScalarType),
    AsMemoryFormat(u8),
    AsLayout(u8),
    AsDevice(IgnoredAny),
    #[serde(borrow)]
    AsGraph(Box<GraphArgument<'a>>),
    #[serde(alias = "as_custom_obj", alias = "as_string_to_argument")]
    AsComplex(IgnoredAny),
}

impl Argument<'_> {
    /// The name of a tensor or of a symbolic number.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::AsName(name) | Self::AsTensor(Named { name }) => Some(name),
            Self::AsSymInt(inner) => inner.name(),
            _ => None,
        }
    }
}

#[derive(Deserialize)]
pub struct GraphArgument<'a> {
    #[serde(borrow)]
    pub graph: Graph<'a>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
pub enum Float {
    Finite(f64),
    Other(NotFinite),
}

#[derive(Clone, Copy, Deserialize)]
pub enum NotFinite {
    Infinity,
    #[serde(rename = "-Infinity")]
    MinusInfinity,
    NaN,
}

impl From<Float> for f64 {
    fn from(float: Float) -> f64 {
        match float {
            Float::Finite(value) => value,
            Float::Other(NotFinite::Infinity) => f64::INFINITY,
            Float::Other(NotFinite::MinusInfinity) => f64::NEG_INFINITY,
            Float::Other(NotFinite::NaN) => f64::NAN,
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
pub struct ScalarType(u8);

impl ScalarType {
    pub fn dtype(self) -> Result<DType> {
        use DType::*;
        let name = match self.0 {
            1..=8 => return Ok([U8, I8, I16, I32, I64, F16, F32, F64][usize::from(self.0) - 1]),
            12 => return Ok(Bool),
            13 => return Ok(BF16),
            9..=11 => "complex numbers",
            28 | 34 | 35 => "unsigned integers wider than a byte",
            29..=33 => "8-bit floats",
            _ => "a dtype of an unknown number",
        };
        Err(unsupported(format!("it uses {name}, which primfuse does not have")))
    }
}

pub const STRIDED: u8 = 7;

#[derive(Deserialize)]
pub struct TensorMeta<'a> {
    pub dtype: ScalarType,
    #[serde(borrow)]
    pub sizes: Vec<SymInt<'a>>,
    pub strides: Vec<SymInt<'a>>,
    pub storage_offset: SymInt<'a>,
    pub layout: u8,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SymInt<'a> {
    AsInt(i64),
    AsExpr {
        /// SymPy's `srepr`.
        #[serde(borrow)]
        expr_str: Cow<'a, str>,
        hint: Option<Hint>,
    },
}

impl SymInt<'_> {
    /// Its value for the inputs that the program was exported with.
    pub fn example(&self) -> Option<i64> {
        match self {
            Self::AsInt(value) => Some(*value),
            Self::AsExpr { hint, .. } => hint.as_ref()?.as_int,
        }
    }
}

#[derive(Deserialize)]
pub struct Hint {
    pub as_int: Option<i64>,
}

#[derive(Deserialize)]
pub struct GraphSignature<'a> {
    #[serde(borrow)]
    pub input_specs: Vec<InputSpec<'a>>,
    pub output_specs: Vec<OutputSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputSpec<'a> {
    UserInput(IgnoredAny),
    ConstantInput {
        #[serde(borrow)]
        value: Argument<'a>,
    },
    #[serde(alias = "buffer", alias = "tensor_constant")]
    Parameter {
        #[serde(alias = "buffer_name", alias = "tensor_constant_name")]
        parameter_name: String,
    },
    #[serde(alias = "token")]
    CustomObj(IgnoredAny),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputSpec {
    UserOutput(IgnoredAny),
    #[serde(alias = "parameter_mutation")]
    BufferMutation {
        #[serde(alias = "parameter_name")]
        buffer_name: String,
    },
    UserInputMutation {
        user_input_name: String,
    },
    #[serde(alias = "gradient_to_parameter", alias = "gradient_to_user_input", alias = "token")]
    LossOutput(IgnoredAny),
}

#[derive(Deserialize)]
pub struct PayloadConfig<'a> {
    #[serde(borrow)]
    pub config: FxHashMap<String, Payload<'a>>,
}

#[derive(Deserialize)]
pub struct Payload<'a> {
    pub path_name: String,
    pub use_pickle: bool,
    #[serde(borrow)]
    pub tensor_meta: Option<TensorMeta<'a>>,
}

/// A pytree. The JSON is a pair of a version and this.
#[derive(Deserialize)]
pub struct TreeSpec {
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub context: serde_json::Value,
    pub children_spec: Vec<TreeSpec>,
}
