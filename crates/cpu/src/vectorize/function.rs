//! Inlines functions of scalars: `math`'s expansions, and the combiners of reductions.

use primfuse_ir::{Binary, DType, Graph, Node, Prim, Region, Value};

use super::Vectorizer;
use super::pack::{Pack, registers, regroup};
use crate::vir::{Condition, Lane, LaneOp};

struct Frame<'a> {
    graph: &'a Graph,
    values: Vec<Option<Pack>>,
    /// A lane counts only if it is set in all of these. The others must not keep a loop going.
    masks: Vec<Pack>,
}

impl Frame<'_> {
    fn get(&self, values: &[Value]) -> Vec<&Pack> {
        values.iter().map(|value| self.values[value.index()].as_ref().expect("defined before use")).collect()
    }

    fn set(&mut self, values: &[Value], packs: Vec<Pack>) {
        values.iter().zip(packs).for_each(|(value, pack)| self.values[value.index()] = Some(pack));
    }
}

impl Vectorizer<'_> {
    pub(super) fn call(&mut self, graph: &Graph, arguments: &[&Pack]) -> Vec<Pack> {
        self.call_in_lanes(graph, arguments, None)
    }

    /// The results are arbitrary outside the mask.
    pub(super) fn call_in_lanes(
        &mut self,
        graph: &Graph,
        arguments: &[&Pack],
        mask: Option<Pack>,
    ) -> Vec<Pack> {
        let mut frame = Frame { graph, values: vec![None; graph.value_count()], masks: Vec::from_iter(mask) };
        self.region(&mut frame, &graph.body, arguments.iter().copied().cloned().collect())
    }

    fn region(&mut self, frame: &mut Frame, region: &Region, arguments: Vec<Pack>) -> Vec<Pack> {
        frame.set(&region.params, arguments);
        for node in frame.graph.nodes_of(region) {
            let results = match &node.prim {
                Prim::Constant(literal) => vec![self.constant(*literal)],
                Prim::Elementwise(op) => self.apply(op, &frame.get(&node.operands)),
                Prim::If => self.branch(frame, node),
                Prim::While => self.repeat_while(frame, node),
                other => unreachable!("a function of scalars holds no {other:?}"),
            };
            frame.set(&node.results, results);
        }
        frame.get(&region.results).into_iter().cloned().collect()
    }

    pub(super) fn any(&mut self, mask: &Pack) -> Condition {
        let lane = if mask.wide { Lane::I64 } else { Lane::I32 };
        let union = mask
            .regs
            .iter()
            .copied()
            .reduce(|a, b| if a == b { a } else { self.b.lanes(LaneOp::Or, lane, &[a, b]) });
        Condition::Any(union.expect("a value has registers"))
    }

    /// Gives every mask narrow lanes, so that values from different paths have the same registers.
    pub(super) fn canonical(&mut self, packs: Vec<Pack>) -> Vec<Pack> {
        packs
            .into_iter()
            .map(|pack| if pack.dtype == DType::Bool { self.mask_of_width(&pack, false) } else { pack })
            .collect()
    }

    fn select_each(&mut self, mask: &Pack, taken: &[Pack], others: &[Pack]) -> Vec<Pack> {
        let selected = taken.iter().zip(others).map(|(a, b)| self.select(mask, a, b)).collect();
        self.canonical(selected)
    }

    /// Runs each side only if some lane takes it.
    fn branch(&mut self, frame: &mut Frame, node: &Node) -> Vec<Pack> {
        let condition = frame.get(&node.operands)[0].clone();
        let graph = frame.graph;
        let is_free = |region| graph.nodes_of(region).all(|node| matches!(node.prim, Prim::Constant(_)));
        let mut sides = [(&node.regions[1], self.not(&condition)), (&node.regions[0], condition)];
        sides.sort_by_key(|(region, _)| !is_free(region));
        let mut results: Option<Vec<Pack>> = None;
        for (region, mask) in sides {
            if is_free(region) {
                let values = self.region(frame, region, Vec::new());
                results = Some(match results {
                    Some(others) => self.select_each(&mask, &values, &others),
                    None => self.canonical(values),
                });
                continue;
            }
            let needed = self.any(&mask);
            self.b.begin(true);
            frame.masks.push(mask.clone());
            let values = self.region(frame, region, Vec::new());
            frame.masks.pop();
            let (taken, skipped) = match results {
                Some(others) => (self.select_each(&mask, &values, &others), others),
                None => {
                    let taken = self.canonical(values);
                    let unused = taken.iter().map(|pack| self.bits_like(pack, 0)).collect();
                    (taken, unused)
                }
            };
            results = Some(regroup(&taken, &self.b.end_if(needed, &registers(&taken), &registers(&skipped))));
        }
        results.expect("two sides")
    }

    /// Runs until no lane goes on. A lane that has stopped keeps its state.
    fn repeat_while(&mut self, frame: &mut Frame, node: &Node) -> Vec<Pack> {
        let [condition, step] = &node.regions[..] else { unreachable!("a verified loop has two regions") };
        let mut first = frame.get(&node.operands).into_iter().cloned().collect::<Vec<_>>();
        let running = self.region(frame, condition, first.clone()).remove(0);
        first
            .push(frame.masks.iter().fold(running, |running, mask| self.binary(Binary::And, &running, mask)));
        let first = self.canonical(first);
        let enter = self.any(&first[first.len() - 1]);
        self.b.begin(true);
        let mut state = regroup(&first, &self.b.begin_loop(&registers(&first)));
        let running = state.pop().expect("the mask");
        frame.masks.push(running.clone());
        let stepped = self.region(frame, step, state.clone());
        frame.masks.pop();
        let mut next = self.select_each(&running, &stepped, &state);
        let goes_on = self.region(frame, condition, next.clone());
        let running = self.binary(Binary::And, &goes_on[0], &running);
        let again = self.any(&running);
        next.push(running);
        let last = self.b.end_loop(again, &registers(&next));
        regroup(&state, &self.b.end_if(enter, &last, &registers(&first)))
    }
}
