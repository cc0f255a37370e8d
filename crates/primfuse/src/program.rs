//! A graph with its weights and its signature, ready to be called.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, thread};

use primfuse_aten::{Graph, unsupported_operators};
use primfuse_ir::{Error, ErrorKind, Result};
use primfuse_pt2::{Exported, Kind, Port, Signature};

use crate::folds::Folds;
use crate::host::{Dynamic, Function, Lent, Tracing};
use crate::weights::Weights;
use crate::{Outputs, Value, View};

/// A model that is compiled for the shapes that it meets.
///
/// Many threads may call it at once. If it has state, such as a KV cache, their calls take turns.
pub struct Program {
    pub(crate) function: Function,
    pub(crate) signature: Arc<Signature>,
    pub(crate) shared: Arc<Shared>,
    /// For each of the signature's inputs, whether a call may write to it.
    is_written: Vec<bool>,
    /// The signature's inputs that were not contiguous when the program was exported.
    pub(crate) strided_examples: Vec<usize>,
    /// Held during a call, if some weights are state.
    turn: Option<Mutex<()>>,
    pub(crate) next_seed: AtomicI64,
}

/// What folding needs too.
pub(crate) struct Shared {
    pub weights: Weights,
    pub threads: AtomicUsize,
}

impl Program {
    /// Loads the file that `torch.export.save` wrote. If operators are unsupported, the error lists them all.
    ///
    /// The weights are mapped, not read. So the file must not be overwritten or truncated while the program lives: to
    /// replace it, write another and rename that.
    pub fn load(path: impl AsRef<Path>) -> Result<Program> {
        Self::of_exported(primfuse_pt2::read(path.as_ref())?)
    }

    pub(crate) fn of_exported(
        Exported { graph, written, strided_examples, weights, signature, .. }: Exported,
    ) -> Result<Program> {
        let program = Self::new(graph, &written, Weights::mapped(weights, &written)?, signature)?;
        Ok(Program { strided_examples, ..program })
    }

    /// The graph takes the weights, and then the inputs that are no constants. It may write to those in `written`.
    pub(crate) fn new(
        mut graph: Graph,
        written: &BTreeSet<usize>,
        weights: Weights,
        signature: Signature,
    ) -> Result<Program> {
        let missing = Vec::from_iter(unsupported_operators(&graph));
        if !missing.is_empty() {
            let message = format!(
                "primfuse lacks {}. Try `run_decompositions()` before saving, or run that part of the model outside the \
                 program",
                missing.join(", ")
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        graph.constant_inputs = weights.tensors.iter().map(|weight| !weight.is_state).collect();
        let turn = graph.constant_inputs.contains(&false).then(Mutex::default);
        let varying =
            signature.inputs.iter().filter(|port| !is_constant(port)).map(|port| dynamic(&port.kind));
        let dynamic = weights.tensors.iter().map(|_| Dynamic::default()).chain(varying).collect();
        let mut numbers = weights.tensors.len()..;
        let is_written =
            |port| !is_constant(port) && numbers.next().is_some_and(|own| written.contains(&own));
        let is_written = signature.inputs.iter().map(is_written).collect();
        let threads = thread::available_parallelism().map_or(1, usize::from).into();
        let shared = Arc::new(Shared { weights, threads });
        let tracing = Tracing { dynamic, private_outputs: Vec::new() };
        Ok(Program {
            function: Function::frozen(graph, tracing, Folds::new(shared.clone())),
            signature: Arc::new(signature),
            shared,
            is_written,
            strided_examples: Vec::new(),
            turn,
            next_seed: (RandomState::new().hash_one(0) as i64).into(),
        })
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Whether a call may write to the input at this position of [`Signature::inputs`].
    pub fn writes_to(&self, input: usize) -> bool {
        self.is_written[input]
    }

    /// How many threads one call computes on. At first there is one for each core. Results do not depend on it.
    pub fn set_threads(&mut self, threads: NonZeroUsize) {
        self.shared.threads.store(threads.get(), Relaxed);
    }

    /// Makes the random numbers of the calls that follow repeatable.
    pub fn seed(&self, seed: i64) {
        self.next_seed.store(seed, Relaxed);
    }

    /// Gives the buffers that calls have changed the contents that they have in the file.
    #[allow(unsafe_code)]
    pub fn reset(&self) {
        let _turn = self.take_turn();
        // SAFETY: no call uses the state without the turn.
        unsafe { self.shared.weights.reset() };
    }

    pub(crate) fn take_turn(&self) -> Option<MutexGuard<'_, ()>> {
        self.turn.as_ref().map(|turn| turn.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Runs on inputs in the order of [`Signature::inputs`]. Those that exporting fixed may all be left out.
    ///
    /// A model that was exported with several keyword arguments needs [`Program::run_named`].
    pub fn run<'a>(&self, inputs: impl IntoIterator<Item: Into<Value<View<'a>>>>) -> Result<Outputs> {
        let mut given: Vec<Option<Value<View>>> =
            inputs.into_iter().map(|input| Some(input.into())).collect();
        let ports = &self.signature.inputs;
        if given.len() != ports.len() {
            let varying: Vec<&str> =
                ports.iter().filter(|port| !is_constant(port)).map(|port| &*port.name).collect();
            if given.len() != varying.len() {
                let (count, names) = (given.len(), varying.join(", "));
                return Err(Error::new(
                    ErrorKind::Type,
                    format!("{count} inputs were given, but the program takes {}: {names}", varying.len()),
                ));
            }
            let mut rest = given.into_iter();
            given = ports.iter().map(|port| if is_constant(port) { None } else { rest.next()? }).collect();
        }
        if let Some(last) = ports.iter().rposition(|port| !is_constant(port)) {
            self.signature.check_positional(last)?;
        }
        self.run_on(&given, Lent::default())
    }

    /// Runs on inputs by name, in any order. Those that exporting fixed may be left out.
    ///
    /// ```
    /// use primfuse::{Program, View};
    ///
    /// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples")).unwrap();
    /// let program = Program::load("classifier.pt2")?;
    /// let outputs = program.run_named([("features", View::new(&[0.5f32; 4], &[1, 4])?)])?;
    /// assert_eq!(outputs.tensor("label")?.shape(), [1]);
    /// # Ok::<(), primfuse::Error>(())
    /// ```
    pub fn run_named<'a, 'n, V: Into<Value<View<'a>>>>(
        &self,
        inputs: impl IntoIterator<Item = (&'n str, V)>,
    ) -> Result<Outputs> {
        let mut given: Vec<Option<Value<View>>> = self.signature.inputs.iter().map(|_| None).collect();
        for (name, input) in inputs {
            if given[self.position_of(name)?].replace(input.into()).is_some() {
                return Err(Error::new(ErrorKind::Type, format!("the input `{name}` is given twice")));
            }
        }
        self.run_on(&given, Lent::default())
    }

    pub(crate) fn position_of(&self, name: &str) -> Result<usize> {
        let names = self.signature.inputs.iter().map(|port| port.name.as_str());
        names.clone().position(|own| own == name).ok_or_else(|| {
            Error::new(
                ErrorKind::Type,
                format!("there is no input `{name}`. The inputs are: {}", Vec::from_iter(names).join(", ")),
            )
        })
    }
}

pub(crate) fn is_constant(port: &Port) -> bool {
    matches!(port.kind, Kind::Constant(_))
}

/// A static input's strides are compiled in, as its sizes are.
fn dynamic(kind: &Kind) -> Dynamic {
    let dims = 0..kind.dims().len();
    let sizes: Vec<usize> = dims.clone().filter(|&dim| !kind.dims()[dim].is_fixed()).collect();
    Dynamic { value: true, strides: dims.filter(|_| !sizes.is_empty()).collect(), sizes }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |ports: &[Port]| {
            Vec::from_iter(ports.iter().map(|port| format!("{}: {}", port.name, port.kind))).join(", ")
        };
        write!(f, "Program({}) -> ({})", list(&self.signature.inputs), list(&self.signature.outputs))
    }
}
