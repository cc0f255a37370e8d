//! Scans and scatters. Their steps have an order, which linalg cannot say, so they are loops over slices.

use primfuse_ir::{Binary, Coordinate, Elementwise, Literal, Node, Size};

use crate::access::Access;
use crate::generic::Loops;
use crate::lower::Lowering;
use crate::rearrange::Window;
use crate::{Function, Tensor};

/// One element of each dim that has an index, and the given number of each other.
fn window(indices: &[Option<String>], size: impl Fn(usize) -> Size) -> Window {
    Window {
        starts: indices.iter().map(|index| index.clone().unwrap_or("0".into())).collect(),
        sizes: (0..indices.len())
            .map(|dim| if indices[dim].is_some() { Size::ONE } else { size(dim) })
            .collect(),
        steps: vec![1; indices.len()],
    }
}

impl Lowering<'_> {
    pub fn scan(&mut self, out: &mut Function, node: &Node, dim: usize, identity: &[Literal]) -> Vec<Tensor> {
        let shape = &self.graph[node.results[0]].shape;
        let mut rest = shape.clone();
        let length = rest.remove(dim);
        let operands = Vec::from_iter(node.operands.iter().map(|&operand| self.tensor(out, operand)));
        let mut state = Vec::from_iter(node.results.iter().map(|&result| out.empty(&self.graph[result])));
        state.extend(identity.iter().map(|&literal| out.filled(literal, &rest)));
        let mut last = out.count(&length, state, |out, index, state| {
            let (results, totals) = state.split_at(operands.len());
            let indices = Vec::from_iter((0..shape.len()).map(|own| (own == dim).then(|| index.clone())));
            let window = window(&indices, |own| shape[own].clone());
            let slices =
                Vec::from_iter(operands.iter().map(|operand| out.extract_slice(operand, &window, &rest)));
            let totals = out.generic(Loops::along(&slices), totals, |out, elements, totals| {
                out.scalar_region(self.graph, &node.regions[0], &[totals, elements].concat())
            });
            let results =
                totals.iter().zip(results).map(|(total, result)| out.insert_slice(total, result, &window));
            [results.collect(), totals].concat()
        });
        last.truncate(operands.len());
        last
    }

    pub fn scatter(
        &mut self,
        out: &mut Function,
        node: &Node,
        coordinates: &[Coordinate],
        combine: Option<Binary>,
    ) -> Tensor {
        let [base, updates] = [0, 1].map(|number| self.tensor(out, node.operands[number]));
        let accesses = node.operands[2..]
            .iter()
            .map(|&own| Access::of(self.graph, own).plainly(self.graph, self.guards));
        let positions = Vec::from_iter(accesses.map(|access| (self.tensor(out, access.source), access)));
        // Along these dims of the updates, a whole slice goes to one place.
        let mut sliced: Vec<usize> = Vec::new();
        for coordinate in coordinates {
            if let &Coordinate::Dim(dim) = coordinate
                && updates.ty.shape[dim] != Size::ONE
                && sliced.last().is_none_or(|&last| last < dim)
                && coordinates.iter().filter(|&other| other == coordinate).count() == 1
                && positions.iter().all(|(_, access)| !access.follows(dim))
            {
                sliced.push(dim);
            }
        }
        Scatter { updates, positions, coordinates, combine, sliced }.write(out, base)
    }
}

struct Scatter<'n> {
    updates: Tensor,
    positions: Vec<(Tensor, Access)>,
    coordinates: &'n [Coordinate],
    combine: Option<Binary>,
    sliced: Vec<usize>,
}

impl Scatter<'_> {
    /// One loop counts through all dims that are not sliced, since IREE loses dynamic sizes in nested ones.
    fn write(&self, out: &mut Function, base: Tensor) -> Tensor {
        let shape = &self.updates.ty.shape;
        let looped = Vec::from_iter((0..shape.len()).filter(|dim| !self.sliced.contains(dim)));
        let step = |out: &mut Function, mut rest: String, state: Vec<Tensor>| {
            let mut at = vec![None; shape.len()];
            for &dim in looped.iter().skip(1).rev() {
                let extent = out.size(&shape[dim]);
                at[dim] = Some(out.on_indices("remui", &rest, &extent));
                rest = out.on_indices("divui", &rest, &extent);
            }
            looped.first().into_iter().for_each(|&dim| at[dim] = Some(rest.clone()));
            vec![self.update(out, &state[0], &at)]
        };
        out.count(&looped.iter().map(|&dim| &shape[dim]).product(), vec![base], step).remove(0)
    }

    /// `at` holds an index for each dim of the updates that is not sliced. A single element is a slice too, since IREE
    /// misplaces a `tensor.insert` into dynamic dims.
    fn update(&self, out: &mut Function, base: &Tensor, at: &[Option<String>]) -> Tensor {
        let place = |(coordinate, extent): (&Coordinate, &Size)| match *coordinate {
            Coordinate::Dim(dim) => at[dim].clone(),
            Coordinate::Operand(number) => {
                let (tensor, access) = &self.positions[number - 1];
                let counters =
                    access.index.iter().map(|own| own.as_counter().and_then(|dim| at[dim].clone()));
                let indices =
                    Vec::from_iter(counters.map(|own| own.unwrap_or_else(|| out.size(&Size::ZERO))));
                let position = out.extract(tensor, &indices);
                Some(out.clamped(&position, extent))
            }
        };
        let place = Vec::from_iter(self.coordinates.iter().zip(&base.ty.shape).map(place));
        let combine = self.combine.map(Elementwise::Binary);
        let size = |dim: usize| self.updates.ty.shape[dim].clone();
        let shape = Vec::from_iter(self.sliced.iter().map(|&dim| size(dim)));
        let target = window(&place, |own| {
            if let Coordinate::Dim(dim) = self.coordinates[own] { size(dim) } else { Size::ONE }
        });
        let mut part = out.extract_slice(&self.updates, &window(at, size), &shape);
        if let Some(op) = &combine {
            let old = out.extract_slice(base, &target, &shape);
            part = out
                .generic(Loops::along(&[part]), &[old], |out, new, old| out.apply(op, &[old, new].concat()))
                .remove(0);
        }
        out.insert_slice(&part, base, &target)
    }
}
