//! A program, with all that it takes to run it and to judge its results.

use std::convert::Infallible;

use primfuse_ir::{DType, Destination, Guards, Program, Size, TensorType, Value, trace};

use crate::compare::Tolerance;
use crate::data::Fill;

pub struct Case {
    pub program: Program,
    pub storages: Vec<Storage>,
    /// For each parameter.
    pub places: Vec<Place>,
    /// For each result.
    pub tolerances: Vec<Tolerance>,
}

/// Memory that holds one or more inputs.
pub struct Storage {
    pub dtype: DType,
    pub fill: Fill,
}

/// Where an input's first element lies.
#[derive(Clone, Copy)]
pub struct Place {
    pub storage: usize,
    pub offset: usize,
}

/// A case whose graph is being traced.
#[derive(Default)]
pub struct Draft {
    pub storages: Vec<Storage>,
    pub places: Vec<Place>,
    pub inputs_overlap: bool,
    input_strides: Vec<Vec<Size>>,
    results: Vec<Value>,
    destinations: Vec<Destination>,
    tolerances: Vec<Tolerance>,
}

impl Draft {
    /// An input with a storage of its own.
    pub fn input(&mut self, ty: TensorType, strides: Vec<Size>, fill: Fill) -> Value {
        self.storages.push(Storage { dtype: ty.dtype, fill });
        self.input_at(Place { storage: self.storages.len() - 1, offset: 0 }, ty.shape, strides)
    }

    pub fn input_at(&mut self, place: Place, shape: Vec<Size>, strides: Vec<Size>) -> Value {
        self.places.push(place);
        self.input_strides.push(strides);
        trace::param(TensorType { dtype: self.storages[place.storage].dtype, shape })
    }

    pub fn output(&mut self, value: Value, destination: Destination, tolerance: Tolerance) {
        self.results.push(value);
        self.destinations.push(destination);
        self.tolerances.push(tolerance);
    }
}

impl Case {
    pub fn trace(build: impl FnOnce(&mut Draft)) -> Case {
        let mut draft = Draft::default();
        let Ok((graph, guards)) = trace::trace::<Infallible>(Guards::default(), || {
            build(&mut draft);
            Ok(draft.results.clone())
        });
        let Draft { storages, places, inputs_overlap, input_strides, destinations, tolerances, .. } = draft;
        let program = Program { graph, guards, input_strides, destinations, inputs_overlap };
        Case { program, storages, places, tolerances }
    }
}
