//! The `_foreach_` operators, which apply an ordinary one to each element of their lists.

use primfuse_ir::Result;

use crate::error::ensure;
use crate::item::Item;
use crate::operator::Overload;
use crate::shape::same_sizes;
use crate::tensor::Tensor;

#[derive(Clone, Copy)]
pub struct Foreach {
    each: Overload,
    /// Whether a fourth argument is a vector that stands for a list of numbers.
    takes_vector: bool,
}

impl Foreach {
    pub fn find(name: &str) -> Option<Self> {
        let (packet, overload) = name.strip_prefix("aten._foreach_")?.split_once('.')?;
        let stem = match packet.trim_end_matches('_') {
            "maximum" => "clamp_min",
            "minimum" => "clamp_max",
            stem => stem,
        };
        let overloads: &[&str] = match overload {
            "default" => &["default"],
            "List" | "Tensor" => &["Tensor", "Tensor_Tensor", "default"],
            "Scalar" | "ScalarList" => &["Tensor_Scalar", "Scalar", "default"],
            "ScalarAndTensor" => &["Scalar"],
            _ => return None,
        };
        let each =
            overloads.iter().find_map(|overload| Overload::find(&format!("aten.{stem}.{overload}")))?;
        let each = if packet.ends_with('_') { each.in_place() } else { each };
        // The other reductions' parameters are not those of their namesakes.
        (each.is_pointwise() || ["copy", "clone", "zero", "max"].contains(&stem))
            .then_some(Self { each, takes_vector: overload == "Tensor" })
    }

    pub fn call(self, mut positional: Vec<Item>, named: Vec<(&str, Item)>) -> Result<Item> {
        let length = |item: &Item| if let Item::List(list) = item { Some(list.len()) } else { None };
        let count = positional.iter().find_map(length).unwrap_or(0);
        ensure!(count > 0, Runtime, "a list must have at least one tensor");
        if self.takes_vector
            && let Some(&Item::Tensor(vector)) = positional.get(3)
        {
            let fits = same_sizes(&vector.shape(), &[(count as i64).into()]);
            ensure!(fits, Runtime, "scalars must be a vector of {count} elements");
            let element = |n| Item::Tensor(vector.slice(0, n, 1, 1).reshape(&[]));
            positional[3] = Item::List((0..count as i64).map(element).collect());
        } else if self.takes_vector
            && let Some(Item::Tensor(other)) = positional.get(1)
        {
            ensure!(other.rank() == 0, Runtime, "other must be a 0-d tensor");
        }
        let alike = positional.iter().filter_map(length).all(|length| length == count);
        ensure!(alike, Runtime, "the lists must all have {count} elements");
        let results = (0..count).map(|n| {
            let own = positional.iter().map(|item| if let Item::List(list) = item { &list[n] } else { item });
            // An earlier element's write may show in this one.
            let own = own.map(|item| item.clone().map_tensors(&mut Tensor::refreshed));
            self.each.call(own.collect::<Result<_>>()?, named.clone())
        });
        let results = results.collect::<Result<_>>()?;
        Ok(if self.each.is_in_place() { Item::None } else { Item::List(results) })
    }
}
