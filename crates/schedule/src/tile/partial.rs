//! Splits reductions over outer axes into a bounded number of partial results.

use primfuse_ir::{DType, Literal, Size};

use super::Tiler;
use crate::axes::Axis;
use crate::body::BodyBuilder;
use crate::fuse::Group;
use crate::stage::{Element, Stage, Tensor};
use crate::{Body, BufferId, Combine, Expr, Place, Reduction, Sink};

/// The most tasks that a reduction is split into.
const MAX_CHUNKS: i64 = 32;
/// A contraction's partial results are larger.
const MAX_CONTRACTION_CHUNKS: i64 = 8;
/// The fewest points of a kernel's stages that are worth one more partial result.
const FEWEST_TERMS: i64 = 256;
/// Partial results lie this many elements apart, so that threads do not share a cache line.
const PARTIAL_GAP: i64 = 16;

impl Tiler<'_> {
    /// Into how many tasks the folded tiles of each parallel tile are divided.
    pub(super) fn chunks(&mut self, parallel_tiles: &Size, folded_tiles: &Size) -> Size {
        if self.split.is_empty() {
            return Size::ONE;
        }
        let (mut points, mut partials) = (Size::ZERO, Size::ZERO);
        for stage in &self.stages {
            points = points + self.axes.volume(&stage.axes);
            if stage.reduced.contains(&self.split[0]) {
                partials = partials
                    + self.axes.volume(stage.axes.iter().filter(|axis| !stage.reduced.contains(axis)));
            }
        }
        let worthwhile = points.floor_div(partials * FEWEST_TERMS);
        let most = if self.strategies.is_empty() { MAX_CHUNKS } else { MAX_CONTRACTION_CHUNKS };
        let wanted = Size::from(most).ceil_div(parallel_tiles);
        self.axes.define(wanted.minimum(worthwhile).minimum(folded_tiles).maximum(1))
    }

    /// Makes each stage that folds outer axes accumulate into one partial result for each chunk. Gives the
    /// stages that reset those, and the groups that merge them.
    pub(super) fn split_reductions(&mut self, chunk: &Size, chunks: &Size) -> (Vec<Stage>, Vec<Group>) {
        let (mut resets, mut mergers) = (Vec::new(), Vec::new());
        for stage in
            self.stages.iter_mut().filter(|stage| stage.reduced.iter().any(|axis| self.split.contains(axis)))
        {
            let [Sink::Reduce(reduction)] = &mut stage.body.sinks[..] else {
                unreachable!("only reductions fold axes")
            };
            let kept: Vec<Axis> =
                stage.axes.iter().copied().filter(|axis| !stage.reduced.contains(axis)).collect();
            let identity: Vec<Literal> = match reduction.combine {
                Combine::FloatSum => vec![reduction.identity[0].convert(DType::F64)],
                Combine::Products | Combine::Function(_) => reduction.identity.clone(),
            };
            let shape: Vec<Size> = [chunks]
                .into_iter()
                .chain(kept.iter().map(|&axis| self.axes.extent(axis)))
                .cloned()
                .collect();
            let mut strides = primfuse_ir::contiguous_strides(&shape);
            strides[0] = strides[0].ceil_div(PARTIAL_GAP) * PARTIAL_GAP;
            let partial = |dtype| Tensor {
                dtype,
                place: Place::Temporary,
                shape: shape.clone(),
                strides: strides.clone(),
            };
            let partials: Vec<BufferId> =
                identity.iter().map(|literal| self.tensors.add(partial(literal.dtype()))).collect();
            let at = |chunk: &Size| {
                let index: Vec<Size> =
                    [chunk.clone()].into_iter().chain(kept.iter().map(|&axis| axis.into())).collect();
                partials.iter().map(move |&buffer| Element { buffer, index: index.clone() })
            };
            let stage_of = |axes, reduced, body| Stage {
                routine: None,
                axes,
                reduced,
                ordered: false,
                body,
                origins: stage.origins.clone(),
            };

            // With one chunk, the outputs can hold the running totals, unless those are wider.
            let is_direct = *chunks == Size::ONE && identity == reduction.identity;
            let totals: Vec<Element> =
                if is_direct { reduction.outputs.clone() } else { at(chunk).collect() };
            let mut reset = BodyBuilder::default();
            for (element, &literal) in totals.iter().zip(&identity) {
                let value = reset.push(Expr::Constant(literal));
                reset.body.sinks.push(Sink::Store(element.clone(), value));
            }
            resets.push(stage_of(kept.clone(), Vec::new(), reset.body));
            reduction.accumulate = true;
            if is_direct {
                continue;
            }

            let mut merge = BodyBuilder::default();
            let across = self.axes.add(chunks.clone());
            let inputs = at(&across.into()).map(|element| merge.push(Expr::Load(element))).collect();
            let outputs = std::mem::replace(&mut reduction.outputs, totals);
            let total = Reduction {
                combine: match &reduction.combine {
                    Combine::Products => Combine::FloatSum,
                    other => other.clone(),
                },
                identity,
                inputs,
                outputs,
                accumulate: false,
            };
            let body = Body { exprs: merge.body.exprs, sinks: vec![Sink::Reduce(total)] };
            mergers.push(Group {
                stages: vec![stage_of([&[across], &kept[..]].concat(), vec![across], body)],
                outer: kept,
            });
        }
        (resets, mergers)
    }
}
