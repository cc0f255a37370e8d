//! An operator's parameters, and binding a call's arguments to them.

use primfuse_ir::{DType, Result};

use crate::Argument;
use crate::error::{bail, ensure};
use crate::item::{FromItem, Item};

/// An operator's name and parameters. Overloads that share a function share these, so there may be more than
/// in PyTorch's schema, and more defaults.
#[derive(Clone, Copy, Debug)]
pub struct Signature {
    pub name: &'static str,
    pub parameters: &'static [Parameter],
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub default: Option<Argument>,
    pub(crate) role: Role,
}

/// A parameter's part in an operator's declared promotion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Promoted,
    /// Promoted, but a single element keeps float32 precision beside 16-bit floats.
    Unrounded,
    /// Only broadcast.
    Unpromoted,
    NotAnOperand,
}

/// One item for each parameter.
pub fn bind(
    parameters: &[Parameter],
    mut positional: Vec<Item>,
    mut named: Vec<(&str, Item)>,
) -> Result<Vec<Item>> {
    ensure!(positional.len() <= parameters.len(), Type, "takes at most {} arguments", parameters.len());
    for Parameter { name, default, .. } in &parameters[positional.len()..] {
        positional.push(match (named.iter().position(|(given, _)| given == name), default) {
            (Some(position), _) => named.swap_remove(position).1,
            (None, Some(default)) => Item::resolve(default, &[], &[])?,
            (None, None) => bail!(Type, "the argument `{name}` is missing"),
        });
    }
    ensure!(named.is_empty(), Type, "the argument `{}` is unknown or given twice", named[0].0);
    Ok(positional)
}

pub type Arguments = std::vec::IntoIter<Item>;

/// The type of a Rust parameter, which stands for one or more of the schema's.
pub trait FromArguments: Sized {
    fn declare(parameters: &mut Vec<Parameter>, name: &'static str, default: Option<Argument>, role: Role);
    fn next(arguments: &mut Arguments) -> Result<Self>;
}

impl<T: FromItem> FromArguments for T {
    fn declare(parameters: &mut Vec<Parameter>, name: &'static str, default: Option<Argument>, role: Role) {
        let default = default.or(T::OPTIONAL.then_some(Argument::None));
        parameters.push(Parameter {
            name,
            default,
            role: if T::OPERAND { role } else { Role::NotAnOperand },
        });
    }

    fn next(arguments: &mut Arguments) -> Result<Self> {
        T::from_item(arguments.next().unwrap_or_default())
    }
}

/// The `dtype`, `layout`, `device` and `pin_memory` of a new tensor. A default is that of `dtype`.
#[derive(Clone, Copy)]
pub struct Options {
    pub dtype: Option<DType>,
}

impl FromArguments for Options {
    fn declare(parameters: &mut Vec<Parameter>, _: &'static str, mut default: Option<Argument>, role: Role) {
        for name in ["dtype", "layout", "device", "pin_memory"] {
            Option::<Item>::declare(parameters, name, default.take(), role);
        }
    }

    fn next(arguments: &mut Arguments) -> Result<Self> {
        let dtype = Option::<DType>::next(arguments)?;
        for plain in ["strided", "cpu"] {
            let given = Option::<String>::next(arguments)?.unwrap_or(plain.into());
            ensure!(given == plain, Unsupported, "primfuse makes no {given} tensors");
        }
        ensure!(Option::<bool>::next(arguments)? != Some(true), Unsupported, "primfuse does not pin memory");
        Ok(Self { dtype })
    }
}
