//! One call of a program: checks the inputs, serves the kernels' requests and gathers the outputs.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use primfuse_ir::{DType, Error, ErrorKind, Result};
use primfuse_pt2::{Constant, Given, Kind, Port};

use crate::host::{Arguments, Base, Host, Output, Pool, Prepared};
use crate::program::is_constant;
use crate::tensor::Blank;
use crate::{Outputs, Program, Tensor, Value, View};

/// For each of the signature's inputs, what the caller gave.
type Inputs<'a> = [Option<Value<View<'a>>>];

/// Successive seeds are this far apart, so that the calls after `seed(0)` and after `seed(1)` share none.
const SEED_STEP: i64 = 0x2545_f491_4f6c_dd1d;

/// What a binding may lend to a call.
#[derive(Clone, Copy, Default)]
pub struct Lent<'a> {
    pub pool: Option<Pool>,
    /// Asked between kernels. An error ends the call.
    pub proceed: Option<&'a dyn Fn() -> Result<()>>,
}

impl Program {
    /// For bindings, which have an input or `None` for each of the signature's.
    #[doc(hidden)]
    pub fn run_on(&self, inputs: &Inputs, lent: Lent) -> Result<Outputs> {
        let _turn = self.take_turn();
        let mut call = Call::new(self, inputs, lent)?;
        let prepared = call.prepare()?;
        let mut results = call.run(&prepared)?.into_iter();
        let value = |port: &Port| match &port.kind {
            Kind::Constant(constant) => constant.into(),
            _ => results.next().unwrap_or(Value::None),
        };
        Ok(Outputs {
            values: self.signature.outputs.iter().map(value).collect(),
            signature: self.signature.clone(),
        })
    }

    /// The plan that would run last for these inputs. No state changes.
    #[cfg(feature = "cli")]
    pub(crate) fn plan_for(&self, inputs: &Inputs) -> Result<Arc<Prepared>> {
        let _turn = self.take_turn();
        Call::new(self, inputs, Lent::default())?.prepare()
    }
}

struct Call<'a> {
    program: &'a Program,
    inputs: &'a Inputs<'a>,
    arguments: Arguments,
    /// What runs that measured a size have added to the arguments.
    kept: Vec<Tensor>,
    pool: Pool,
    proceed: Option<&'a dyn Fn() -> Result<()>>,
    seed: Option<i64>,
}

impl<'a> Call<'a> {
    fn new(program: &'a Program, inputs: &'a Inputs, Lent { pool, proceed }: Lent<'a>) -> Result<Self> {
        let (weights, ports) = (&program.shared.weights.tensors, &program.signature.inputs);
        assert_eq!(inputs.len(), ports.len(), "there is a place for each input");
        let mut arguments = Arguments::with_capacity(weights.len() + inputs.len());
        weights.iter().for_each(|weight| arguments.of_layout(&weight.layout, weight.data));
        for (port, input) in ports.iter().zip(inputs) {
            match (&port.kind, input) {
                (Kind::Tensor { dtype, .. }, Some(Value::Tensor(view))) if view.dtype == *dtype => {
                    arguments.tensor(view.dtype, &view.shape, &view.strides, view.data);
                }
                (Kind::Int(_), Some(Value::Int(value))) => arguments.int(*value),
                (Kind::Constant(_), None) => {}
                (Kind::Constant(fixed), Some(given))
                    if given.as_constant().is_some_and(|own| is_same(&own, fixed)) => {}
                _ => return Err(wrong_input(port, input)),
            }
        }
        let pool = pool.unwrap_or_else(|| Pool::own(program.shared.threads.load(Relaxed)));
        Ok(Self { program, inputs, arguments, kept: Vec::new(), pool, proceed, seed: None })
    }

    /// Runs whatever only measures sizes, and gives the plan that does the rest.
    fn prepare(&mut self) -> Result<Arc<Prepared>> {
        loop {
            let prepared = self.program.function.find(&self.arguments.key, false, || self.check_sizes());
            let prepared = prepared.map_err(|refusal| refusal.error)?;
            let Some(site) = prepared.measures() else {
                return self.check_writes(&prepared).map(|()| prepared);
            };
            for output in self.run(&prepared)? {
                match output {
                    Value::Int(size) => self.arguments.measured(site, size),
                    Value::Tensor(tensor) => {
                        let view = View::from(&tensor);
                        self.arguments.tensor(view.dtype, &view.shape, &view.strides, view.data);
                        self.kept.push(tensor);
                    }
                    _ => return Err(Error::new(ErrorKind::Internal, "a measured size is no integer")),
                }
            }
        }
    }

    fn check_sizes(&self) -> Result<()> {
        let given = self.inputs.iter().map(|input| match input {
            Some(Value::Tensor(view)) => Given { shape: &view.shape, strides: &view.strides },
            Some(Value::Int(value)) => Given { shape: std::slice::from_ref(value), strides: &[] },
            _ => Given { shape: &[], strides: &[] },
        });
        self.program.signature.check(&given.collect::<Vec<_>>())
    }

    fn check_writes(&self, prepared: &Prepared) -> Result<()> {
        if prepared.footprints().is_empty() {
            return Ok(());
        }
        let varying =
            self.program.signature.inputs.iter().zip(self.inputs).filter(|(port, _)| !is_constant(port));
        for ((port, input), number) in varying.zip(self.program.shared.weights.tensors.len()..) {
            if matches!(input, Some(Value::Tensor(view)) if !view.is_writable) && prepared.writes(number) {
                let message = format!(
                    "the program writes to the input `{}`, so that has to be given as writable memory",
                    port.name
                );
                return Err(Error::new(ErrorKind::Value, message));
            }
        }
        if self.arguments.overlap(prepared.footprints()) {
            let message = "the program writes to an input or a buffer that shares memory with another. \
                Give each its own copy: buffers before exporting";
            return Err(Error::new(ErrorKind::Value, message));
        }
        Ok(())
    }

    /// Gives the graph's outputs.
    fn run(&mut self, prepared: &Prepared) -> Result<Vec<Value>> {
        if prepared.takes_seed() && self.seed.is_none() {
            self.seed = Some(self.program.next_seed.fetch_add(SEED_STEP, Relaxed));
        }
        let mut host = Results {
            prepared,
            pool: self.pool,
            proceed: self.proceed,
            blanks: prepared.results().iter().map(|_| None).collect(),
        };
        // SAFETY: the arguments are the weights, the borrowed inputs and `kept`. Only state and writable inputs are
        // written, the state in this call's turn. Each result gets memory for its shape.
        unsafe { prepared.run(&mut self.arguments, self.seed.unwrap_or(0), &mut host) }?;
        let mut take = |result: usize| {
            let blank = host.blanks[result]
                .take()
                .ok_or_else(|| Error::new(ErrorKind::Internal, "a result is missing"));
            // SAFETY: the run has written all of each result.
            blank.map(|blank| unsafe { blank.filled() })
        };
        let output = |output: &Output| match *output {
            Output::None => Ok(Value::None),
            Output::Int(value) => Ok(Value::Int(value)),
            Output::Number(result) => number(take(result)?),
            Output::Whole(Base::Result(result)) => take(result).map(Value::Tensor),
            _ => Err(Error::new(ErrorKind::Value, "an output is not of the kind that the signature says")),
        };
        prepared.outputs().iter().map(output).collect()
    }
}

fn number(scalar: Tensor) -> Result<Value> {
    Ok(match scalar.dtype() {
        DType::Bool => Value::Bool(scalar.as_slice()?[0]),
        DType::I64 => Value::Int(scalar.as_slice()?[0]),
        _ => Value::Float(scalar.as_slice()?[0]),
    })
}

/// As Python compares, but that NaN equals itself.
fn is_same(given: &Constant, fixed: &Constant) -> bool {
    match (given, fixed) {
        (Constant::Float(a), Constant::Float(b)) => a == b || a.is_nan() && b.is_nan(),
        (Constant::Int(a), Constant::Float(b)) => *a as f64 == *b,
        _ => given == fixed,
    }
}

fn wrong_input(Port { name, kind }: &Port, input: &Option<Value<View>>) -> Error {
    let got = match input {
        None => "missing".into(),
        Some(Value::Tensor(view)) => format!("{}{:?}", view.dtype, view.shape),
        Some(other) => other.as_constant().map(|own| own.to_string()).unwrap_or_default(),
    };
    let (class, fix) = match (kind, input) {
        (Kind::Constant(_), _) => {
            (ErrorKind::Value, ". Exporting fixed that value: export again to change it".into())
        }
        (Kind::Tensor { dtype, .. }, Some(Value::Tensor(_))) => {
            (ErrorKind::Type, format!(". Convert it to {dtype}"))
        }
        _ => (ErrorKind::Type, String::new()),
    };
    Error::new(class, format!("the input `{name}` is {got}, but the program takes {kind}{fix}"))
}

struct Results<'a> {
    prepared: &'a Prepared,
    pool: Pool,
    proceed: Option<&'a dyn Fn() -> Result<()>>,
    blanks: Vec<Option<Blank>>,
}

impl Host for Results<'_> {
    fn allocate(&mut self, result: usize) -> Result<*mut u8> {
        let layout = self.prepared.results()[result].as_ref();
        let layout =
            layout.filter(|own| own.span() == own.shape.iter().product::<i64>() as usize * own.dtype.bytes());
        let layout = layout.ok_or_else(|| {
            Error::new(ErrorKind::Value, "an output has gaps, which no exported program gives")
        })?;
        Ok(self.blanks[result]
            .insert(Blank::new(layout.dtype, layout.shape.iter().map(|&size| size as usize))?)
            .start())
    }

    fn release(&mut self, _: usize) {}

    fn pool(&mut self) -> Pool {
        self.pool
    }

    fn detach(&mut self, work: &mut (dyn FnMut() + Send)) {
        work();
    }

    fn proceed(&mut self) -> Result<()> {
        self.proceed.map_or(Ok(()), |ask| ask())
    }
}
