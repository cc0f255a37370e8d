//! Sizes wrap around when they overflow. This makes sure that no address depends on one that has.

use std::collections::BTreeSet;

use crate::{Error, ErrorKind, Graph, Prim, Result, Size};

/// No product that an address is made of may be larger, so that a sum of 64 of them fits, in bytes too.
const LIMIT: u64 = 1 << 53;

/// The products in a graph that depend on symbols.
#[derive(Debug, Default)]
pub struct Extents(BTreeSet<Vec<Size>>);

impl Extents {
    /// Checks all products for these values of the symbols.
    pub fn of(graph: &Graph, symbols: &[i64]) -> Result<Self> {
        let mut extents = Self::default();
        let mut add = |factors: &[Size]| {
            if factors.iter().any(|factor| factor.as_const().is_none()) && !extents.0.contains(factors) {
                extents.0.insert(factors.to_vec());
            }
            Self::check_product(factors.iter().map(|factor| factor.evaluate(symbols)))
        };
        graph.values.iter().try_for_each(|(ty, _)| add(&ty.shape))?;
        for node in graph.nodes.iter().filter(|node| !matches!(node.prim, Prim::SizeValue(_))) {
            let (steps, walked): (Vec<Size>, _) = match &node.prim {
                Prim::Slice { steps, .. } => {
                    (steps.iter().map(|&step| step.into()).collect(), node.results[0])
                }
                Prim::UpdateSlice { steps, .. } => {
                    (steps.iter().map(|&step| step.into()).collect(), node.operands[1])
                }
                Prim::Strided { strides, .. } => (strides.clone(), node.results[0]),
                Prim::Windows(windows) => {
                    let mut steps = vec![Size::ONE; graph[node.operands[0]].shape.len()];
                    windows.iter().for_each(|window| steps[window.dim] = window.step.into());
                    steps.extend(windows.iter().map(|window| Size::from(window.dilation)));
                    (steps, node.results[0])
                }
                _ => continue,
            };
            for (step, extent) in
                steps.into_iter().zip(&graph[walked].shape).filter(|(_, own)| **own != Size::ONE)
            {
                add(&[step, extent.clone()])?;
            }
            node.prim.sizes().into_iter().try_for_each(|size| add(std::slice::from_ref(size)))?;
        }
        Ok(extents)
    }

    /// The same for other values.
    pub fn check(&self, symbols: &[i64]) -> Result<()> {
        let values =
            |factors: &[Size]| Self::check_product(factors.iter().map(|factor| factor.evaluate(symbols)));
        self.0.iter().try_for_each(|factors| values(factors))
    }

    /// A factor of 0 counts as 1, since strides are still made of the others.
    pub fn check_product(factors: impl IntoIterator<Item = i64>) -> Result<()> {
        let product =
            factors.into_iter().fold(1, |all: u64, own| all.saturating_mul(own.unsigned_abs().max(1)));
        if product > LIMIT {
            return Err(Error::new(
                ErrorKind::Runtime,
                "a tensor would span more than the limit of 2^53 elements",
            ));
        }
        Ok(())
    }
}
