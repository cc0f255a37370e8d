//! Compiles and runs a graph with one result.

use std::convert::Infallible;
use std::thread::available_parallelism;

use primfuse_cpu::{Executable, Host, Isa, Pool};
use primfuse_ir::{DType, Destination, Guards, Program, Result, Size, TensorType, Value, trace};

struct Output(*mut u8);

impl Host for Output {
    fn allocate(&mut self, _: usize) -> Result<*mut u8> {
        Ok(self.0)
    }

    fn release(&mut self, _: usize) {}

    fn pool(&mut self) -> Pool {
        Pool::own(available_parallelism().map_or(1, usize::from))
    }

    fn detach(&mut self, work: &mut (dyn FnMut() + Send)) {
        work();
    }
}

/// `build` gets a float64 vector for each input, and gives a vector of `T`, which is a number type.
pub fn run<T: Copy + Default>(inputs: &[Vec<f64>], build: impl FnOnce(&[Value]) -> Value) -> Vec<T> {
    let Ok((graph, guards)) = trace::trace::<Infallible>(Guards::default(), || {
        let vector =
            |input: &Vec<f64>| TensorType { dtype: DType::F64, shape: vec![(input.len() as i64).into()] };
        Ok(vec![build(&inputs.iter().map(vector).map(trace::param).collect::<Vec<_>>())])
    });
    let ty = &graph[graph.body.results[0]];
    assert_eq!(ty.dtype.bytes(), size_of::<T>());
    let mut result = vec![T::default(); ty.numel().evaluate(&[]) as usize];
    let strides = vec![Size::from(1)];
    let program = Program {
        graph,
        guards,
        input_strides: vec![strides.clone(); inputs.len()],
        destinations: vec![Destination::Fresh { strides }],
        inputs_overlap: false,
    };
    let executable = Executable::compile(&program, Isa::chosen().unwrap()).unwrap();
    let instance = executable.instantiate(&[]).unwrap();
    let starts: Vec<*mut u8> = inputs.iter().map(|input| input.as_ptr().cast_mut().cast()).collect();
    // SAFETY: the inputs, which are only read, and the result are dense vectors of the program's types.
    unsafe { executable.run(&instance, &starts, &mut Output(result.as_mut_ptr().cast())) }.unwrap();
    result
}
