//! What a prepared call's kernels read and write, for people and for tests.

use std::fmt;

use primfuse_schedule::{BufferId, Place};

use crate::Prepared;
use crate::arguments::{Field, fields};

/// The memory that a kernel touches, apart from its threads' own scratch.
#[derive(Clone, Debug)]
pub struct Kernel {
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
        let kernels = self.compiled.executable.plan().steps.iter();
        kernels
            .map(|kernel| Kernel { reads: accesses(kernel.reads()), writes: accesses(kernel.writes()) })
            .collect()
    }

    fn access(&self, id: BufferId, fields: &[Field]) -> Option<Access> {
        let buffer = &self.compiled.executable.plan().buffers[id.0];
        let (name, input, elements) = match buffer.place {
            Place::Input(number) => {
                let input = self.compiled.parameters.get(number).map(|parameter| parameter.input);
                let elements = match input.map(|input| &fields[input]) {
                    Some(Field::Tensor { shape, .. }) => self.key[shape.clone()].iter().product(),
                    _ => 1,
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
