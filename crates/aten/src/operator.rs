//! The table of operators, and the steps that every call goes through.

use std::sync::LazyLock;

use primfuse_ir::{Result, Size};
use rustc_hash::FxHashMap;

use crate::error::ensure;
use crate::item::{FromItem, Item};
use crate::layout::{self, Layout};
use crate::memory;
use crate::promotion::{Promotion, can_cast};
use crate::shape::{self, Ask, hints, same_sizes};
use crate::signature::{self, Arguments, Parameter, Role, Signature};
use crate::tensor::Tensor;

/// What `#[aten]` records of a function.
pub struct Operator {
    pub names: &'static [&'static str],
    pub form: Form,
    pub promotion: Option<Promotion>,
    pub declare: fn(&mut Vec<Parameter>),
    pub run: fn(&mut Arguments) -> Result<Item>,
}

inventory::collect!(Operator);

/// Where an operator's results lie.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// In new memory, which is contiguous unless the function says otherwise.
    General,
    /// In new memory, with the shape and strides that `TensorIterator` gives for the operands.
    Pointwise,
    /// Possibly in an argument's memory.
    Aliasing,
}

struct Declared {
    operator: &'static Operator,
    parameters: Vec<Parameter>,
}

static TABLE: LazyLock<FxHashMap<&'static str, Declared>> = LazyLock::new(|| {
    let mut table = FxHashMap::default();
    for operator in inventory::iter::<Operator> {
        let mut parameters = Vec::new();
        (operator.declare)(&mut parameters);
        for &name in operator.names {
            let earlier = table.insert(name, Declared { operator, parameters: parameters.clone() });
            assert!(earlier.is_none(), "{name} is declared twice");
        }
    }
    table
});

/// The declared operators, by name. The in-place and `_foreach_` forms of pointwise ones are derived, and not listed.
pub fn operators() -> impl Iterator<Item = Signature> {
    let mut signatures: Vec<Signature> =
        TABLE.iter().map(|(name, declared)| Signature { name, parameters: &declared.parameters }).collect();
    signatures.sort_by_key(|signature| signature.name);
    signatures.into_iter()
}

/// `aten.add.Tensor` for `aten.add_.Tensor`, and nothing for a name that is not of an in-place operator.
fn functional_name(name: &str) -> Option<String> {
    let (packet, overload) = name.strip_prefix("aten.")?.split_once('.')?;
    let packet = packet.strip_suffix('_').filter(|packet| !packet.ends_with('_'))?;
    Some(format!("aten.{packet}.{overload}"))
}

#[derive(Clone, Copy)]
pub struct Overload {
    declared: &'static Declared,
    in_place: bool,
}

impl Overload {
    pub fn find(name: &str) -> Option<Self> {
        let functional = functional_name(name);
        let derived = || {
            let declared = TABLE.get(functional.as_deref()?)?;
            (declared.operator.form == Form::Pointwise && declared.parameters[0].name == "self")
                .then_some(declared)
        };
        Some(Self { declared: TABLE.get(name).or_else(derived)?, in_place: functional.is_some() })
    }

    /// The same, storing its result in the first argument.
    pub fn in_place(self) -> Self {
        Self { in_place: true, ..self }
    }

    pub fn is_in_place(self) -> bool {
        self.in_place
    }

    pub fn is_pointwise(self) -> bool {
        self.declared.operator.form == Form::Pointwise
    }

    pub fn call(self, positional: Vec<Item>, named: Vec<(&str, Item)>) -> Result<Item> {
        let arguments = signature::bind(&self.declared.parameters, positional, named)?;
        if !self.in_place {
            return self.declared.run(arguments);
        }
        let target = Tensor::from_item(arguments[0].clone())?;
        let result = Tensor::from_item(self.declared.run(arguments)?)?;
        let (from, to) = (result.dtype(), target.dtype());
        ensure!(
            can_cast(from, to),
            Runtime,
            "result type {from} can't be cast to the desired output type {to}"
        );
        ensure!(
            same_sizes(&result.shape(), &target.shape()),
            Runtime,
            "a result of size {:?} does not fit in place",
            hints(&result.shape())
        );
        target.overwrite(result.to(to)).map(Item::Tensor)
    }
}

impl Declared {
    fn run(&self, mut arguments: Vec<Item>) -> Result<Item> {
        let layouts = match self.operator.promotion {
            Some(promotion) => self.promote(promotion, &mut arguments)?,
            None => Vec::new(),
        };
        let pointwise = (self.operator.form == Form::Pointwise).then(|| {
            layouts.iter().try_fold(Vec::<Size>::new(), |all, layout| shape::broadcast(&all, &layout.shape))
        });
        let (shape, mark) = (pointwise.transpose()?, memory::mark());
        (self.operator.run)(&mut arguments.into_iter())?.map_tensors(&mut |result| {
            Ok(match &shape {
                _ if self.operator.form == Form::Aliasing && result.is_in_memory() => result,
                _ if result.is_newer_than(mark) => result,
                Some(shape) => {
                    result.rounded().expand(shape).with_strides(layout::elementwise(shape, &layouts))
                }
                None => result.contiguous(),
            })
        })
    }

    /// Converts the operands to their common dtype, and gives their layouts as eager's kernel finds them.
    fn promote(&self, promotion: Promotion, arguments: &mut [Item]) -> Result<Vec<Layout>> {
        let mut operands = Vec::new();
        for (parameter, argument) in self.parameters.iter().zip(arguments) {
            if parameter.role != Role::NotAnOperand && !matches!(argument, Item::None) {
                operands.push((parameter.role, Tensor::from_item(argument.clone())?, argument));
            }
        }
        let promoted = operands.iter().filter(|(role, ..)| *role != Role::Unpromoted);
        let dtype = promotion.of(&promoted.map(|(_, tensor, _)| *tensor).collect::<Vec<_>>())?;
        let layouts = operands.into_iter().map(|(role, tensor, argument)| {
            let layout = tensor.layout();
            if role == Role::Unpromoted || (tensor.dtype() == dtype && !tensor.is_number()) {
                return layout;
            }
            let unrounded = role == Role::Unrounded && dtype.is_half() && tensor.numel().equals(1);
            *argument = Item::Tensor(if unrounded { tensor.to_unrounded(dtype) } else { tensor.to(dtype) });
            Layout::new(tensor.shape(), layout.preserved())
        });
        Ok(layouts.collect())
    }
}
