//! One call of a compiled program: its memory before, and what that must hold after.

use primfuse_cpu::{Executable, Host, Pool};
use primfuse_ir::evaluate::{self, Array};
use primfuse_ir::{DType, Destination, Error, Literal, Result, Size, Value};
use primfuse_schedule::Plan;

use crate::case::{Case, Place};
use crate::compare::Tolerance;
use crate::data::{Fill, pick};
use crate::memory::{Buffer, Edge};

/// A tensor's position in one of the call's buffers.
struct View {
    place: Place,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl View {
    fn position(&self, at: &[usize]) -> usize {
        self.place.offset + at.iter().zip(&self.strides).map(|(i, stride)| i * stride).sum::<usize>()
    }

    /// The length of the shortest buffer that holds the view.
    fn end(&self) -> usize {
        let last: Option<Vec<usize>> = self.shape.iter().map(|extent| extent.checked_sub(1)).collect();
        last.map_or(0, |last| self.position(&last) + 1)
    }

    /// Whether the elements fill their buffer, each with an address of its own.
    fn is_dense(&self) -> bool {
        let mut dims: Vec<usize> = (0..self.shape.len()).filter(|&dim| self.shape[dim] > 1).collect();
        dims.sort_by_key(|&dim| self.strides[dim]);
        let extend = |span: usize, &dim: &usize| (self.strides[dim] == span).then(|| span * self.shape[dim]);
        self.shape.contains(&0) || dims.iter().try_fold(1, extend).is_some()
    }
}

/// The buffers are the case's storages, then one for each fresh result.
pub struct Call<'a> {
    case: &'a Case,
    symbols: &'a [i64],
    outputs: Vec<View>,
    before: Vec<(DType, Vec<Literal>, Edge)>,
    after: Result<Contents>,
}

/// What each element of each buffer should be.
type Contents = Vec<Vec<(Literal, Tolerance)>>;

impl<'a> Call<'a> {
    /// Draws the inputs, and asks the reference evaluator for the results.
    pub fn new(case: &'a Case, plan: &Plan, symbols: &'a [i64]) -> Self {
        let (program, graph) = (&case.program, &case.program.graph);
        let fixed = plan.fixed_values(symbols);
        let known = |sizes: &[Size]| sizes.iter().map(|size| size.evaluate(&fixed) as usize).collect();
        let view = |value: Value, place, strides| View {
            place,
            shape: known(&graph[value].shape),
            strides: known(strides),
        };
        let input = |n: usize| view(graph.body.params[n], case.places[n], &program.input_strides[n]);
        let inputs: Vec<View> = (0..case.places.len()).map(input).collect();
        let buffer = |dtype, fill: &Fill, count| {
            (dtype, fill.elements(dtype, count), pick(&[Edge::End, Edge::End, Edge::Start]))
        };

        let mut before = Vec::new();
        for (number, storage) in case.storages.iter().enumerate() {
            let ends = inputs.iter().filter(|input| input.place.storage == number).map(View::end);
            before.push(buffer(storage.dtype, &storage.fill, ends.max().unwrap_or(0)));
        }
        let mut outputs = Vec::new();
        for (number, (&result, destination)) in
            graph.body.results.iter().zip(&program.destinations).enumerate()
        {
            let place = Place { storage: before.len(), offset: 0 };
            let output = match destination {
                Destination::Input(number) => input(*number),
                Destination::Fresh { strides } => view(result, place, strides),
                Destination::AnyOrder => {
                    let chosen = plan.result_strides().find(|(own, _)| *own == number);
                    let output = view(result, place, chosen.expect("the plan gives each result's strides").1);
                    assert!(
                        output.is_dense(),
                        "result {number} has strides {:?} for {:?}",
                        output.strides,
                        output.shape
                    );
                    output
                }
            };
            if output.place.storage == before.len() {
                before.push(buffer(graph[result].dtype, &Fill::Bits, output.end()));
            }
            outputs.push(output);
        }

        let read = |input: &View| {
            let (dtype, elements, _) = &before[input.place.storage];
            Array::from_fn(*dtype, &input.shape, |at| elements[input.position(at)])
        };
        let after =
            evaluate::graph(graph, symbols, &inputs.iter().map(read).collect::<Vec<_>>()).map(|results| {
                let untouched =
                    |elements: &[Literal]| elements.iter().map(|&x| (x, Tolerance::Identical)).collect();
                let mut after: Contents = before.iter().map(|(_, elements, _)| untouched(elements)).collect();
                for ((result, output), &tolerance) in results.iter().zip(&outputs).zip(&case.tolerances) {
                    let position = |at: &[usize]| Literal::from_i64(DType::I64, output.position(at) as i64);
                    let positions = Array::from_fn(DType::I64, &output.shape, position).elements;
                    for (position, &element) in positions.iter().zip(&result.elements) {
                        after[output.place.storage][position.bits() as usize] = (element, tolerance);
                    }
                }
                after
            });
        Call { case, symbols, outputs, before, after }
    }

    pub fn expected_error(&self) -> Option<&Error> {
        self.after.as_ref().err()
    }

    /// Panics unless the executable does what is expected. From then on, its results are expected exactly.
    pub fn check(&mut self, executable: &Executable, threads: usize) {
        let found = self.run(executable, threads);
        assert_eq!(found.as_ref().err(), self.expected_error(), "the found and the expected error differ");
        let (Ok(found), Ok(expected)) = (found, &mut self.after) else { return };
        for (buffer, (found, expected)) in found.iter().zip(expected).enumerate() {
            let is_wrong =
                |&position: &usize| !expected[position].1.accepts(expected[position].0, found[position]);
            let wrong: Vec<usize> = (0..found.len()).filter(is_wrong).collect();
            if !wrong.is_empty() {
                let result = self.outputs.iter().position(|output| output.place.storage == buffer);
                let mut message =
                    format!("{} of {} elements are wrong in result {result:?}", wrong.len(), found.len());
                for &position in wrong.iter().take(8) {
                    let ((expected, tolerance), bits) = (expected[position], found[position]);
                    let found = Literal::from_bits(expected.dtype(), bits);
                    let inputs = self.before[..self.case.storages.len()].iter();
                    let beside: Vec<_> =
                        inputs.filter_map(|(_, elements, _)| elements.get(position)).collect();
                    message += &format!(
                        "\n  at offset {position}: {found} ({bits:#x}), not {expected} ({tolerance:?}); inputs there: {beside:?}"
                    );
                }
                panic!("{message}");
            }
            for ((expected, tolerance), &bits) in expected.iter_mut().zip(found) {
                if matches!(tolerance, Tolerance::Close { .. }) {
                    (*expected, *tolerance) = (Literal::from_bits(expected.dtype(), bits), Tolerance::Exact);
                }
            }
        }
    }

    fn run(&self, executable: &Executable, threads: usize) -> Result<Vec<Vec<u64>>> {
        let buffers = self.before.iter().map(|(dtype, elements, edge)| Buffer::new(*dtype, elements, *edge));
        let destinations = self.case.program.destinations.iter();
        let mut host = GuardedHost {
            call: self,
            threads,
            buffers: buffers.collect(),
            unallocated: destinations.map(|to| !matches!(to, Destination::Input(_))).collect(),
            released: vec![false; self.case.places.len()],
        };
        for (number, buffer) in host.buffers.iter().enumerate() {
            if !self.is_written(number) {
                buffer.protect(libc::PROT_READ);
            }
        }
        let pointer = |place: &Place| host.buffers[place.storage].pointer(place.offset);
        let inputs: Vec<*mut u8> = self.case.places.iter().map(pointer).collect();
        let instance = executable.instantiate(self.symbols)?;
        // SAFETY: each buffer spans its views, with the strides that the program declares.
        unsafe { executable.run(&instance, &inputs, &mut host) }?;
        assert!(!host.unallocated.contains(&true), "a result was never allocated: {:?}", host.unallocated);
        Ok(host.buffers.into_iter().map(Buffer::into_bits).collect())
    }

    fn is_written(&self, buffer: usize) -> bool {
        self.outputs.iter().any(|output| output.place.storage == buffer)
    }
}

/// Takes the memory of released inputs away, so that a late read is a crash.
struct GuardedHost<'a> {
    call: &'a Call<'a>,
    threads: usize,
    buffers: Vec<Buffer>,
    unallocated: Vec<bool>,
    released: Vec<bool>,
}

impl Host for GuardedHost<'_> {
    fn allocate(&mut self, result: usize) -> Result<*mut u8> {
        assert!(std::mem::take(&mut self.unallocated[result]), "result {result} needs no more memory");
        Ok(self.buffers[self.call.outputs[result].place.storage].pointer(0))
    }

    fn release(&mut self, input: usize) {
        assert!(!std::mem::replace(&mut self.released[input], true), "input {input} was released twice");
        let places = &self.call.case.places;
        let storage = places[input].storage;
        let in_use =
            places.iter().zip(&self.released).any(|(place, released)| place.storage == storage && !released);
        if !in_use && !self.call.is_written(storage) {
            self.buffers[storage].protect(libc::PROT_NONE);
        }
    }

    fn pool(&mut self) -> Pool {
        if self.threads == 1 { Pool::serial() } else { Pool::own(self.threads) }
    }

    fn detach(&mut self, work: &mut (dyn FnMut() + Send)) {
        work();
    }
}
