//! What `primfuse.explain` learns of a segment: the plans that ran, and how long their kernels took.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use primfuse::host::{self, Base, Function, Output, Prepared};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::exception;

/// In the order in which they first ran.
#[derive(Default)]
pub struct Watch(Mutex<Vec<Plan>>);

impl Watch {
    pub fn record(&self, function: &Arc<Function>, prepared: Arc<Prepared>, seconds: Vec<f64>) {
        let mut plans = self.plans();
        match plans.iter_mut().find(|plan| Arc::ptr_eq(&plan.prepared, &prepared)) {
            Some(plan) => plan.seconds.push(seconds),
            None => plans.push(Plan { function: function.clone(), prepared, seconds: vec![seconds] }),
        }
    }

    pub fn plans(&self) -> MutexGuard<'_, Vec<Plan>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pyclass(frozen, module = "primfuse._native")]
#[derive(Clone)]
pub struct Plan {
    function: Arc<Function>,
    prepared: Arc<Prepared>,
    /// For each run, each kernel's.
    #[pyo3(get)]
    seconds: Vec<Vec<f64>>,
}

#[derive(IntoPyObject)]
struct Kernel {
    name: String,
    operators: Vec<String>,
    sources: Vec<String>,
    reads: Vec<Access>,
    writes: Vec<Access>,
    bytes: i64,
    float_operations: Option<i64>,
}

#[derive(IntoPyObject)]
struct Access {
    name: String,
    input: Option<usize>,
    /// The graph's outputs that lie in it.
    outputs: Vec<usize>,
    elements: i64,
}

#[pymethods]
impl Plan {
    fn kernels(&self) -> Vec<Kernel> {
        let accesses = |list: Vec<host::Access>| list.into_iter().map(|own| self.access(own)).collect();
        let kernel =
            |host::Kernel { name, operators, sources, reads, writes, bytes, float_operations }| Kernel {
                name,
                operators,
                sources,
                reads: accesses(reads),
                writes: accesses(writes),
                bytes,
                float_operations,
            };
        self.prepared.kernels().into_iter().map(kernel).collect()
    }

    fn instruction_set(&self) -> String {
        self.prepared.instruction_set()
    }

    fn peak_bytes(&self) -> usize {
        self.prepared.peak_bytes()
    }

    fn primitives(&self) -> PyResult<BTreeMap<String, usize>> {
        Ok(self.function.primitives(&self.prepared).map_err(exception)?.counts())
    }

    fn text(&self, ir: &str) -> PyResult<String> {
        Ok(match ir {
            "primitives" => self.function.primitives(&self.prepared).map_err(exception)?.to_string(),
            "loops" => self.prepared.to_string(),
            "vectors" => self.prepared.vector_ir(),
            "assembly" => self.prepared.disassembly(),
            _ => return Err(PyValueError::new_err(format!("a plan has no IR {ir:?}"))),
        })
    }
}

impl Plan {
    fn access(&self, host::Access { name, input, result, elements }: host::Access) -> Access {
        let lies_here = |output: &Output| match *output {
            Output::Number(own)
            | Output::Whole(Base::Result(own))
            | Output::View { base: Base::Result(own), .. } => {
                Some(own) == result && self.prepared.measures().is_none()
            }
            _ => false,
        };
        let outputs =
            (0..).zip(self.prepared.outputs()).filter(|own| lies_here(own.1)).map(|own| own.0).collect();
        Access { name, input, outputs, elements }
    }
}
