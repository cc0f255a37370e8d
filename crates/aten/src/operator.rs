//! The table of operators, and the steps that every call goes through.

use std::sync::LazyLock;

use primfuse_ir::{Result, Size};
use rustc_hash::FxHashMap;

use crate::error::ensure;
use crate::item::{FromItem, Item};
use crate::layout::{self, Layout};
use crate::out::{self, Out};
use crate::promotion::Promotion;
use crate::shape::{self, Ask, hints, same_sizes};
use crate::signature::{self, Arguments, Parameter, Role, Signature};
use crate::tensor::Tensor;
use crate::{alias, memory};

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

/// The declared operators, by name. Their aliases and their in-place, `_copy`, `out=` and `_foreach_` forms are
/// derived, and not listed.
pub fn operators() -> impl Iterator<Item = Signature> {
    let mut signatures: Vec<Signature> =
        TABLE.iter().map(|(name, declared)| Signature { name, parameters: &declared.parameters }).collect();
    signatures.sort_by_key(|signature| signature.name);
    signatures.into_iter()
}

/// The operators whose in-place forms change a tensor's sizes and strides, and not its elements.
const REBINDING: [&str; 8] =
    ["as_strided", "detach", "resize", "resize_as", "squeeze", "t", "transpose", "unsqueeze"];

/// What becomes of the function's results.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Delivery {
    Returned,
    /// Stored in the first argument.
    InPlace,
    /// The first argument becomes the view.
    Rebound,
    /// The views are copied to contiguous memory.
    Copied,
}

#[derive(Clone, Copy)]
pub struct Overload {
    declared: &'static Declared,
    delivery: Delivery,
    out: Option<Out>,
}

impl Overload {
    pub fn find(name: &str) -> Option<Self> {
        let Some((packet, overload)) = name.strip_prefix("aten.").and_then(|name| name.split_once('.'))
        else {
            return Some(Self { declared: TABLE.get(name)?, delivery: Delivery::Returned, out: None });
        };
        let (packet, overload) = alias::original(packet, overload);
        let packet = &*packet;
        Self::without_out(packet, overload).or_else(|| {
            let functional = Self::without_out(packet, out::functional_overload(packet, overload)?)?;
            let out =
                Some(Out::new(packet, overload, functional.is_pointwise(), &functional.declared.parameters));
            Some(Self { out, ..functional })
        })
    }

    fn without_out(packet: &str, overload: &str) -> Option<Self> {
        let declared = |packet: &str| TABLE.get(format!("aten.{packet}.{overload}").as_str());
        let of_form = |stem, form| declared(stem).filter(|declared| declared.operator.form == form);
        let own = declared(packet);
        // `__iand__` is to `__and__` as `add_` is to `add`.
        let symbol = packet.strip_prefix("__i").map(|symbol| format!("__{symbol}"));
        let stem = symbol.as_deref().or(packet.strip_suffix('_').filter(|stem| !stem.ends_with('_')));
        let (declared, delivery) = match stem {
            Some(stem) if REBINDING.contains(&stem) => (own.or_else(|| declared(stem))?, Delivery::Rebound),
            Some(stem) => {
                let derived = || {
                    of_form(stem, Form::Pointwise).filter(|declared| declared.parameters[0].name == "self")
                };
                (own.or_else(derived)?, Delivery::InPlace)
            }
            None => match own {
                Some(own) => (own, Delivery::Returned),
                None => (of_form(packet.strip_suffix("_copy")?, Form::Aliasing)?, Delivery::Copied),
            },
        };
        Some(Self { declared, delivery, out: None })
    }

    /// The same, storing its result in the first argument.
    pub fn in_place(self) -> Self {
        Self { delivery: Delivery::InPlace, ..self }
    }

    pub fn is_in_place(self) -> bool {
        self.delivery == Delivery::InPlace
    }

    /// Whether a result may share the memory of an argument.
    pub fn aliases(self) -> bool {
        self.declared.operator.form == Form::Aliasing && self.delivery != Delivery::Copied
            || self.changes_first()
            || self.out.is_some()
    }

    /// Whether it changes the elements or the layout of its first argument.
    pub fn changes_first(self) -> bool {
        matches!(self.delivery, Delivery::InPlace | Delivery::Rebound)
    }

    pub fn parameters(self) -> &'static [Parameter] {
        &self.declared.parameters
    }

    pub fn is_pointwise(self) -> bool {
        self.declared.operator.form == Form::Pointwise
    }

    pub fn call(self, positional: Vec<Item>, named: Vec<(&str, Item)>) -> Result<Item> {
        let parameters = &self.declared.parameters;
        match self.out {
            Some(out) => out.call(parameters, positional, named, |arguments| self.deliver(arguments)),
            None => self.deliver(signature::bind(parameters, positional, named)?),
        }
    }

    fn deliver(self, arguments: Vec<Item>) -> Result<Item> {
        let first = arguments.first().cloned().unwrap_or_default();
        let result = self.declared.run(arguments)?;
        match self.delivery {
            Delivery::Returned => Ok(result),
            Delivery::Copied => result.map_tensors(&mut |view| Ok(view.contiguous())),
            Delivery::Rebound => {
                Tensor::from_item(first)?.rebind(Tensor::from_item(result)?).map(Item::Tensor)
            }
            Delivery::InPlace => {
                let (target, result) = (Tensor::from_item(first)?, Tensor::from_item(result)?);
                let result = out::safely_cast(result, target.dtype())?;
                ensure!(
                    same_sizes(&result.shape(), &target.shape()),
                    Runtime,
                    "a result of size {:?} does not fit in place",
                    hints(&result.shape())
                );
                target.overwrite(result).map(Item::Tensor)
            }
        }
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
        let promoted = Vec::from_iter(promoted.map(|(_, tensor, _)| *tensor));
        let dtype = promotion.of(&promoted)?;
        // Eager's logical kernels take their operands in the common dtype, and not as bools.
        let in_eager = if promotion == Promotion::ToBool { Promotion::Any.of(&promoted)? } else { dtype };
        let layouts = operands.into_iter().map(|(role, tensor, argument)| {
            let layout = tensor.layout();
            let stays_in =
                |dtype| role == Role::Unpromoted || (tensor.dtype() == dtype && !tensor.is_number());
            if !stays_in(dtype) {
                let unrounded = role == Role::Unrounded && dtype.is_half() && tensor.numel().equals(1);
                *argument =
                    Item::Tensor(if unrounded { tensor.to_unrounded(dtype) } else { tensor.to(dtype) });
            }
            if stays_in(in_eager) { layout } else { Layout::new(tensor.shape(), layout.preserved()) }
        });
        Ok(layouts.collect())
    }
}
