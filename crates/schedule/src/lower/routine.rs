//! Stages that are not loop nests: sorts, and control flow over whole tensors.

use primfuse_ir::{Literal, Node, Prim, Size, Value, contiguous_strides};

use super::Lowering;
use crate::stage::{Element, Stage};
use crate::{Body, BufferId, Expr, Place, Sink};

impl Lowering<'_> {
    pub(super) fn routine(&mut self, node: &Node, results: &[BufferId]) {
        let mut writes = results.to_vec();
        let mut reads = Vec::new();
        for (number, &operand) in node.operands.iter().enumerate() {
            // A loop's state lives in its results.
            let buffer = if node.prim == Prim::While { results[number] } else { self.contiguous(operand) };
            self.note(node);
            self.copy(operand, buffer, |_| {});
            reads.push(buffer);
        }
        for value in self.graph.captured(&node.regions) {
            reads.push(self.stored[value.index()].expect("a captured value is stored"));
        }
        if matches!(node.prim, Prim::Sort { .. }) {
            let tensor = &self.tensors[results[0]];
            if tensor.place != Place::Temporary && tensor.strides != contiguous_strides(&tensor.shape) {
                writes[0] = self.contiguous(node.results[0]);
            }
        }
        for &buffer in reads.iter().chain(&writes) {
            let tensor = &mut self.tensors[buffer];
            if tensor.strides.len() != tensor.shape.len() {
                tensor.strides = contiguous_strides(&tensor.shape);
            }
        }

        // The body only says what is read and written, for the passes that order stages and reuse buffers.
        let whole = |&buffer: &BufferId| Element {
            buffer,
            index: vec![Size::ZERO; self.tensors[buffer].shape.len()],
        };
        let mut body = Body { exprs: reads.iter().map(whole).map(Expr::Load).collect(), sinks: Vec::new() };
        body.exprs.push(Expr::Constant(Literal::from_i64(primfuse_ir::DType::Bool, 1)));
        body.sinks = writes.iter().map(|buffer| Sink::Store(whole(buffer), body.last())).collect();
        body.sinks.extend(self.graph.first_check(node).map(|error| Sink::Check(body.last(), error.clone())));
        let origins = vec![node.origin.clone()];
        let routine = Some(node.clone());
        self.stages.push(Stage {
            axes: Vec::new(),
            reduced: Vec::new(),
            ordered: false,
            body,
            origins,
            routine,
        });
        if writes != results {
            self.stored[node.results[0].index()] = Some(writes[0]);
            self.copy(node.results[0], results[0], |_| {});
        }
    }

    fn contiguous(&mut self, value: Value) -> BufferId {
        self.tensor(value, Place::Temporary, contiguous_strides(&self.graph[value].shape))
    }
}
