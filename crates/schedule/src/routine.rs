//! Makes the step for a stage that is not a loop nest. A region becomes a plan of its own.

use primfuse_ir::{Destination, Graph, Node, Prim, Program};

use crate::axes::Axes;
use crate::stage::{Stage, Tensors};
use crate::{BufferId, Routine, RoutineKind, schedule};

pub(crate) fn routine(
    graph: &Graph,
    stage: &Stage,
    node: &Node,
    tensors: &Tensors,
    axes: &mut Axes,
) -> Routine {
    let reads: Vec<BufferId> = stage.body.loads().map(|element| element.buffer).collect();
    let writes: Vec<BufferId> = stage.body.stores().map(|element| element.buffer).collect();
    let strides = |buffer: &BufferId| tensors[*buffer].strides.clone();
    let mut plan = |region: usize, inputs: &[BufferId], destinations: Vec<Destination>| {
        let program = Program {
            graph: graph.close(&node.regions, region),
            guards: axes.guards.clone(),
            input_strides: inputs.iter().map(strides).collect(),
            destinations,
            inputs_overlap: false,
        };
        let plan = schedule(&program, axes.target);
        axes.guards = plan.guards.clone();
        plan
    };
    let kind = match &node.prim {
        Prim::Sort { start } => {
            let (length, rows) = tensors[reads[0]].shape.split_last().expect("a verified sort has rows");
            let count = tensors[writes[0]].shape[rows.len()].clone();
            RoutineKind::Sort {
                rows: rows.iter().product(),
                length: length.clone(),
                start: start.clone(),
                count,
            }
        }
        Prim::If => {
            let results =
                || writes.iter().map(|buffer| Destination::Fresh { strides: strides(buffer) }).collect();
            RoutineKind::If(Box::new([0, 1].map(|region| plan(region, &reads[1..], results()))))
        }
        Prim::While => RoutineKind::While(Box::new([
            plan(0, &reads, vec![Destination::Fresh { strides: Vec::new() }]),
            plan(1, &reads, (0..writes.len()).map(Destination::Input).collect()),
        ])),
        other => unreachable!("{other:?} is a loop nest"),
    };
    Routine { kind, reads, writes, origin: node.origin.clone() }
}
