//! What a prepared call's kernels read and write, for people and for tests.

use std::fmt;

use primfuse_schedule::{BufferId, Place, Step};

use crate::arguments::{Field, fields};
use crate::host::Prepared;

/// The memory that a kernel touches, apart from its threads' own scratch.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// Those that it does some of the work of.
    pub operators: Vec<String>,
    pub reads: Vec<Access>,
    pub writes: Vec<Access>,
}

#[derive(Clone, Debug)]
pub struct Access {
    /// The buffer's name in the printed plan.
    pub name: String,
    /// Its number among the graph's inputs, if it is one.
    pub input: Option<usize>,
    pub elements: i64,
}

impl Prepared {
    /// In the order in which they run.
    pub fn kernels(&self) -> Vec<Kernel> {
        let fields: Vec<Field> = fields(&self.key).collect();
        let accesses = |buffers: Vec<BufferId>| {
            buffers.into_iter().filter_map(|buffer| self.access(buffer, &fields)).collect()
        };
        let kernel = |step: &Step| {
            let origins = match step {
                Step::Kernel(kernel) => &kernel.origins[..],
                Step::Routine(routine) => std::slice::from_ref(&routine.origin),
            };
            let mut operators: Vec<String> = origins.iter().map(|origin| origin.operator.clone()).collect();
            operators.dedup();
            Kernel { operators, reads: accesses(step.reads()), writes: accesses(step.writes()) }
        };
        self.compiled.executable.plan().steps.iter().map(kernel).collect()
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
        Some(Access { name, input, elements })
    }
}

/// The plan's loops.
impl fmt::Display for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.compiled.executable.plan().fmt(f)
    }
}
