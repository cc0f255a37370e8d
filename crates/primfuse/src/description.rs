//! What a prepared call's kernels read, write and compute, for people and for tests.

use std::collections::BTreeMap;
use std::fmt;

use primfuse_ir::{Prim, Program};
use primfuse_schedule::{BufferId, Place, Step};

use crate::arguments::{Field, fields};
use crate::host::Prepared;

#[derive(Clone, Debug)]
pub struct Kernel {
    pub name: String,
    /// Those that it does some of the work of.
    pub operators: Vec<String>,
    /// The user's lines that called them.
    pub sources: Vec<String>,
    /// Neither list has the threads' own scratch.
    pub reads: Vec<Access>,
    pub writes: Vec<Access>,
    /// Each element that it reads counts once, and so does each that it writes.
    pub bytes: i64,
    /// They are not counted for a sort, a branch or a loop over tensors.
    pub float_operations: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Access {
    /// The buffer's name in the printed plan.
    pub name: String,
    /// Its number among the graph's inputs, if it is one.
    pub input: Option<usize>,
    /// Its number among the results, if it is one.
    pub result: Option<usize>,
    pub elements: i64,
}

/// A call as primitives. It prints as their IR.
pub struct Primitives(pub(crate) Program);

impl Primitives {
    /// How often each occurs, by name. Constants are left out.
    pub fn counts(&self) -> BTreeMap<String, usize> {
        let (graph, mut counts) = (&self.0.graph, BTreeMap::new());
        let computing = graph.nodes_of(&graph.body).filter(|node| !matches!(node.prim, Prim::Constant(_)));
        for text in computing.map(|node| node.prim.to_string()) {
            let name =
                text.split(|own: char| !own.is_alphanumeric() && own != '_').next().unwrap_or_default();
            *counts.entry(name.to_owned()).or_default() += 1;
        }
        counts
    }
}

impl fmt::Display for Primitives {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Prepared {
    /// In the order in which they run.
    pub fn kernels(&self) -> Vec<Kernel> {
        let (plan, fields) = (self.compiled.executable.plan(), Vec::from_iter(fields(&self.key)));
        let kernel = |step: &Step| {
            let effort = match step {
                Step::Kernel(kernel) => Some(plan.effort(kernel, &self.symbols)),
                Step::Routine(_) => None,
            };
            let mut bytes = 0;
            let [reads, writes] = [step.reads(), step.writes()].map(|buffers| {
                let counted = |id: BufferId| {
                    let access = self.access(id, &fields)?;
                    let touched = effort
                        .as_ref()
                        .map_or(access.elements, |own| own.accesses[id.0].min(access.elements));
                    bytes += touched * plan.buffers[id.0].dtype.bytes() as i64;
                    Some(access)
                };
                buffers.into_iter().filter_map(counted).collect()
            });
            let mut operators = Vec::from_iter(step.origins().iter().map(|origin| origin.operator.clone()));
            operators.dedup();
            let mut sources =
                Vec::from_iter(step.origins().iter().filter_map(|origin| origin.source.clone()));
            sources.sort();
            sources.dedup();
            let float_operations = effort.map(|own| own.float_operations);
            Kernel { name: step.name(), operators, sources, reads, writes, bytes, float_operations }
        };
        plan.steps.iter().map(kernel).collect()
    }

    /// The name of the kernel that [`Host::enter`](crate::host::Host::enter) is told of.
    pub fn kernel_name(&self, step: usize) -> String {
        self.compiled.executable.plan().steps[step].name()
    }

    pub fn instruction_set(&self) -> String {
        self.compiled.executable.isa().to_string()
    }

    pub fn vector_ir(&self) -> String {
        self.compiled.executable.vector_ir()
    }

    pub fn disassembly(&self) -> String {
        self.compiled.executable.disassembly()
    }

    /// The most bytes that temporaries and results take at once.
    pub fn peak_bytes(&self) -> usize {
        self.compiled.executable.peak_bytes(&self.instance)
    }

    /// Of the constants that were computed or packed for this plan, which other plans may share.
    pub fn folded_bytes(&self) -> usize {
        self.compiled.folded.iter().map(|own| own.bytes).sum()
    }

    fn access(&self, id: BufferId, fields: &[Field]) -> Option<Access> {
        let buffer = &self.compiled.executable.plan().buffers[id.0];
        let (name, input, elements) = match buffer.place {
            Place::Input(number) => {
                let input = self.compiled.parameters.get(number).map(|parameter| parameter.input);
                let elements = match input.map(|input| &fields[input]) {
                    Some(Field::Tensor { shape, .. }) => self.key[shape.clone()].iter().product(),
                    _ => buffer.elements.as_const().unwrap_or(1),
                };
                (format!("input{number}"), input, elements)
            }
            Place::Result(number) => {
                let elements = self.compiled.results[number].0.numel().evaluate(&self.symbols);
                (format!("result{number}"), None, elements)
            }
            Place::Temporary => {
                let sizes = self.compiled.executable.plan().fixed_values(&self.symbols);
                (format!("temporary{}", id.0), None, buffer.elements.evaluate(&sizes))
            }
            Place::Scratch => return None,
        };
        let result = if let Place::Result(number) = buffer.place { Some(number) } else { None };
        Some(Access { name, input, result, elements })
    }
}

/// The plan's loops.
impl fmt::Display for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.compiled.executable.plan().fmt(f)
    }
}
