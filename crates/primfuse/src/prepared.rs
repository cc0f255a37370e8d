//! A plan with its sizes evaluated for one set of input metadata.

use std::sync::Arc;

use primfuse_aten::{self as aten, Base, Site};
use primfuse_cpu::{Host, Instance, Pool};
use primfuse_ir::{DType, Result, Size};

use crate::arguments::{Field, Footprint, Parameter, fields, span};
use crate::compiled::Compiled;
use crate::host::{Arguments, Layout};
use crate::{catch_panic, statistics};

/// How the host makes an output of the graph after a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    None,
    Int(i64),
    /// The number in this scalar result.
    Number(usize),
    /// The tensor itself.
    Whole(Base),
    /// Shares the base's memory. The offset counts from the base's first byte, in elements of the view's dtype.
    View {
        base: Base,
        dtype: DType,
        shape: Vec<i64>,
        strides: Vec<i64>,
        offset: i64,
    },
}

/// All that is needed to run a function on arguments with the same metadata.
pub struct Prepared {
    pub(crate) compiled: Arc<Compiled>,
    pub(crate) symbols: Vec<i64>,
    pub(crate) key: Vec<i64>,
    pub(crate) instance: Instance,
    results: Vec<Option<Layout>>,
    outputs: Vec<Output>,
    /// Empty if no input is written.
    footprints: Vec<Footprint>,
}

impl Prepared {
    pub(crate) fn new(compiled: Arc<Compiled>, key: &[i64], symbols: &[i64]) -> Result<Self> {
        compiled.extents.check(symbols)?;
        let evaluate = |sizes: &[Size]| sizes.iter().map(|size| size.evaluate(symbols)).collect();
        let results = compiled.results.iter().map(|(result, strides)| {
            Some(Layout {
                dtype: result.dtype,
                shape: evaluate(&result.shape),
                strides: evaluate(strides.as_ref()?),
            })
        });
        let outputs = compiled.outputs.iter().map(|output| match output {
            aten::Output::None => Output::None,
            aten::Output::Int(size) => Output::Int(size.evaluate(symbols)),
            aten::Output::Number(result) => Output::Number(*result),
            aten::Output::Whole(base) => Output::Whole(*base),
            aten::Output::View { base, dtype, shape, strides, offset } => Output::View {
                base: *base,
                dtype: *dtype,
                shape: evaluate(shape),
                strides: evaluate(strides),
                offset: offset.evaluate(symbols),
            },
        });
        Ok(Self {
            instance: compiled.executable.instantiate(symbols)?,
            results: results.collect(),
            outputs: outputs.collect(),
            footprints: footprints(&compiled, key),
            symbols: symbols.to_vec(),
            key: key.to_vec(),
            compiled,
        })
    }

    pub(crate) fn serves(&self, key: &[i64], overlap: bool) -> bool {
        self.key == key && self.compiled.inputs_overlap == overlap
    }

    pub(crate) fn footprints(&self) -> &[Footprint] {
        &self.footprints
    }

    /// The tensor that [`Host::allocate`] is asked for, by result. `None` is a result that overwrites an input.
    pub fn results(&self) -> &[Option<Layout>] {
        &self.results
    }

    pub fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    /// Whether the graph draws random numbers, and so uses the seed.
    pub fn takes_seed(&self) -> bool {
        self.compiled.takes_seed
    }

    /// Set if a run only finds a size that depends on elements. Add its outputs to the arguments, the first with
    /// [`Arguments::measured`], prepare the call again, and run that with the same seed.
    pub fn measures(&self) -> Option<Site> {
        self.compiled.measures
    }

    /// Whether a run changes the contents of this input.
    pub fn writes(&self, input: usize) -> bool {
        self.compiled.parameters.iter().any(|parameter| parameter.input == input && parameter.written)
    }

    /// Runs the kernels. [`Host::release`] is given the numbers of the graph's inputs, and never that of one
    /// which an output shares.
    ///
    /// # Safety
    /// `arguments` are those that this was prepared for. Each tensor's memory is valid, as its layout describes,
    /// until it is released, and so is the memory that the host allocates for [`Self::results`].
    #[allow(unsafe_code)]
    pub unsafe fn run(&self, arguments: &mut Arguments, mut seed: i64, host: &mut dyn Host) -> Result<()> {
        let pointers = arguments.parameters.iter_mut().map(|parameter| match parameter {
            Parameter::Tensor(data) => *data,
            Parameter::Float(value) => (&raw mut *value).cast(),
            Parameter::Bool(value) => (&raw mut *value).cast(),
        });
        let (seed, folded) = (self.takes_seed().then_some((&raw mut seed).cast()), &self.compiled.folded);
        let pointers: Vec<_> = pointers.chain(seed).chain(folded.iter().map(|own| own.address())).collect();
        let mut host = ByInput { host, compiled: &self.compiled };
        statistics::count_run();
        // SAFETY: the caller vouches for the tensors. The numbers outlive the run, and the instance was
        // evaluated from the same metadata.
        catch_panic(|| unsafe { self.compiled.executable.run(&self.instance, &pointers, &mut host) })?
    }
}

fn footprints(compiled: &Compiled, key: &[i64]) -> Vec<Footprint> {
    if !compiled.parameters.iter().any(|parameter| parameter.written) {
        return Vec::new();
    }
    let fields: Vec<Field> = fields(key).collect();
    let footprints = compiled.parameters.iter().enumerate().filter_map(|(number, parameter)| {
        let Field::Tensor { dtype, shape, strides } = fields[parameter.input].clone() else { return None };
        let bytes = span(dtype, &key[shape], &key[strides]);
        (bytes > 0).then_some(Footprint { parameter: number, bytes, written: parameter.written })
    });
    footprints.collect()
}

/// Translates the program's parameters to the graph's inputs.
struct ByInput<'a> {
    host: &'a mut dyn Host,
    compiled: &'a Compiled,
}

impl Host for ByInput<'_> {
    fn allocate(&mut self, result: usize) -> Result<*mut u8> {
        self.host.allocate(result)
    }

    fn release(&mut self, parameter: usize) {
        let parameter = self.compiled.parameters.get(parameter);
        if let Some(parameter) =
            parameter.filter(|parameter| !parameter.written && !parameter.is_needed_later)
        {
            self.host.release(parameter.input);
        }
    }

    fn pool(&mut self) -> Pool {
        self.host.pool()
    }

    fn detach(&mut self, work: &mut (dyn FnMut() + Send)) {
        self.host.detach(work);
    }

    fn proceed(&mut self) -> Result<()> {
        self.host.proceed()
    }

    fn enter(&mut self, step: usize) {
        self.host.enter(step);
    }

    fn leave(&mut self) {
        self.host.leave();
    }
}
