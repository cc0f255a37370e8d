//! The `out=` overloads, which run a functional one and store its results in the tensors that they are given.

use primfuse_ir::{DType, Result};

use crate::error::ensure;
use crate::item::{FromItem, Item};
use crate::promotion::can_cast;
use crate::shape::same_sizes;
use crate::signature::{self, Parameter};
use crate::tensor::Tensor;

/// What schemas call the tensors for their results, in an order that agrees with each of them.
const NAMES: &str = "out output grad_input out0 out1 out2 out3 out4 out5 values min max mantissa hist P L U \
    indices min_indices max_values exponent bin_edges total_weight is_target buffer save_mean save_invstd reserve";

// In these lists, a name without an overload stands for all of them.

/// Operators that want `out` to have their result's dtype, although they are pointwise or have a `dtype`.
const EXACT: &str = "abs add.Scalar_out bitwise_not ceil celu clamp.out clamp_max.out clamp_min.out div.Scalar_out \
    elu floor frac gelu gelu_backward hardshrink hardsigmoid hardswish hardswish_backward hardtanh isinf isnan \
    isneginf isposinf leaky_relu log_sigmoid_backward mish mul.Scalar_out nan_to_num neg prod.out relu round rsub sgn \
    sign signbit silu softplus softshrink sub.Scalar_out sum.out trunc where";
/// Operators that convert their result, as most pointwise ones do.
const CONVERTING: &str = "_chunk_cat addr cat glu huber_loss huber_loss_backward logsumexp \
    max.unary_out min.unary_out mse_loss normal smooth_l1_loss smooth_l1_loss_backward soft_margin_loss_backward \
    stack std var";
/// Operators that compute in the dtype of `out`, as factories do.
const ADOPTING: &str = "cumprod cumsum mean nansum prod sum";

/// The functional overload that this one stands for, if its name is that of an `out=` overload.
pub fn functional_overload<'a>(packet: &str, overload: &'a str) -> Option<&'a str> {
    Some(match (packet, overload) {
        ("add" | "sub" | "mul" | "div" | "copysign" | "ldexp" | "_add_relu", "out") => "Tensor",
        ("all" | "any" | "mean" | "std" | "var", "out") | (_, "dim_max" | "dim_min" | "dim_values") => "dim",
        ("max" | "min", "out") => "other",
        ("div", "out_mode") => "Tensor_mode",
        ("sum", "IntList_out") => "dim_IntList",
        ("prod", "int_out") => "dim_int",
        ("norm", "out") => "ScalarOpt_dim",
        ("norm", "dtype_out") => "ScalarOpt_dim_dtype",
        ("empty", "out") => "memory_format",
        ("arange", "start_out") => "start_step",
        ("bernoulli", "float_out") => "p",
        ("sort", "values_stable") => "stable",
        ("xlogy", _) => overload.strip_prefix("Out")?,
        ("mean", "dtype_out") | (_, "out" | "output" | "grad_input" | "values" | "unary_out" | "all_out") => {
            "default"
        }
        _ => overload.strip_suffix("_out").or(overload.strip_suffix("_grad_input"))?,
    })
}

/// Converts a result to a dtype of its own kind or a wider one: bool, then integer, then float.
pub fn safely_cast(result: Tensor, to: DType) -> Result<Tensor> {
    let from = result.dtype();
    ensure!(can_cast(from, to), Runtime, "result type {from} can't be cast to the desired output type {to}");
    Ok(result.to(to))
}

/// How an operator treats an `out` of another dtype than its result's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Out {
    Refuses,
    Converts,
    /// Takes uint8 as well as bool.
    TakesBytes,
    /// Takes any dtype, since its results are 0 or 1.
    TakesAny,
    /// Takes that dtype where its `dtype` argument is `None`.
    Adopts,
    /// Takes that dtype, having no `dtype` argument of its own.
    Fills,
}

impl Out {
    pub fn new(packet: &str, overload: &str, is_pointwise: bool, parameters: &[Parameter]) -> Self {
        let is_in = |list: &str| {
            list.split(' ').any(|name| name == packet || name.split_once('.') == Some((packet, overload)))
        };
        match packet {
            _ if is_in(EXACT) => Self::Refuses,
            _ if is_in(ADOPTING) => Self::Adopts,
            _ if parameters.iter().any(|parameter| parameter.name == "pin_memory") => Self::Fills,
            _ if is_in(CONVERTING) || is_pointwise => Self::Converts,
            "bernoulli" if overload == "out" => Self::TakesAny,
            "all" | "any" => Self::TakesBytes,
            _ => Self::Refuses,
        }
    }

    /// `run` is the functional overload, which has these parameters.
    pub fn call(
        self,
        parameters: &[Parameter],
        positional: Vec<Item>,
        mut named: Vec<(&str, Item)>,
        run: impl FnOnce(Vec<Item>) -> Result<Item>,
    ) -> Result<Item> {
        let position = |name| parameters.iter().position(|parameter| parameter.name == name);
        let given = NAMES.split(' ').filter(|&name| position(name).is_none()).filter_map(|name| {
            named.iter().position(|(given, _)| *given == name).map(|found| named.swap_remove(found).1)
        });
        let mut given: Vec<Item> = given.collect();
        ensure!(!given.is_empty(), Type, "the argument `out` is missing");
        let mut arguments = signature::bind(parameters, positional, named)?;
        if let (Some(dtype), Item::Tensor(out)) = (position("dtype"), &given[0])
            && matches!((self, &arguments[dtype]), (Self::Adopts, Item::None) | (Self::Fills, _))
        {
            arguments[dtype] = Item::DType(out.dtype());
        }
        let results = run(arguments)?;
        if given.len() > 1 {
            return self.store(results, Item::List(given));
        }
        // An operator that fills a list returns nothing.
        self.store(results, given.remove(0)).map(|out| if let Item::List(_) = out { Item::None } else { out })
    }

    fn store(self, result: Item, out: Item) -> Result<Item> {
        match (result, out) {
            (Item::None, out) => Ok(out),
            (Item::List(results), Item::List(outs)) => {
                ensure!(results.len() == outs.len(), Runtime, "out must have {} tensors", results.len());
                let stored = results.into_iter().zip(outs).map(|(result, out)| self.store(result, out));
                stored.collect::<Result<_>>().map(Item::List)
            }
            (result, out) => {
                let (result, mut out) = (Tensor::from_item(result)?, Tensor::from_item(out)?.refreshed()?);
                let dtype = result.dtype();
                let is_logical = self == Self::TakesAny
                    || (self == Self::TakesBytes && matches!(out.dtype(), DType::Bool | DType::U8));
                ensure!(
                    self == Self::Converts || is_logical || out.dtype() == dtype,
                    Runtime,
                    "out must have the dtype {dtype}"
                );
                if !same_sizes(&result.shape(), &out.shape()) {
                    out = out.rebind(out.resized(result.shape(), result.layout().preserved())?)?;
                }
                out.overwrite(if is_logical {
                    result.to(out.dtype())
                } else {
                    safely_cast(result, out.dtype())?
                })
                .map(Item::Tensor)
            }
        }
    }
}
