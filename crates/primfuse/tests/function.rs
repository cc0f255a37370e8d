//! A function called from Rust, with vectors for tensors.
#![allow(unsafe_code)]

use primfuse::host::{
    Arguments, Base, Call, Dynamic, Function, Graph, Host, Output, Pool, Prepared, Tracing,
};
use primfuse::{Argument, DType, Result, statistics};

struct Vectors<'a> {
    prepared: &'a Prepared,
    result: Vec<f32>,
    released: Vec<usize>,
}

impl Host for Vectors<'_> {
    fn allocate(&mut self, result: usize) -> Result<*mut u8> {
        self.result = vec![0.0; self.prepared.results()[result].as_ref().unwrap().shape[0] as usize];
        Ok(self.result.as_mut_ptr().cast())
    }

    fn release(&mut self, input: usize) {
        self.released.push(input);
    }

    fn pool(&mut self) -> Pool {
        Pool::serial()
    }

    fn detach(&mut self, work: &mut (dyn FnMut() + Send)) {
        work();
    }
}

/// `|factor, x| x * factor`.
fn scaling(dynamic: Dynamic) -> Function {
    let positional = vec![Argument::Input(1), Argument::Input(0)];
    let call = Call { operator: "aten.mul.Tensor".into(), positional, named: Vec::new(), source: None };
    let graph = Graph { calls: vec![call], outputs: vec![Argument::Result(0)], ..Graph::default() };
    Function::new(graph, Tracing { dynamic: vec![dynamic; 2], private_outputs: Vec::new() })
}

/// Checks the result for each length, and gives the number of plans that this compiled.
fn plans_for(function: &Function, lengths: impl IntoIterator<Item = i64>) -> u64 {
    let before = statistics().plans_compiled;
    for length in lengths {
        let mut x: Vec<f32> = (0..length).map(|element| element as f32).collect();
        let mut arguments = Arguments::default();
        arguments.int(-1000 - length);
        arguments.tensor(DType::F32, &[length], &[1], x.as_mut_ptr().cast());
        let prepared = function.prepare(&arguments).unwrap();
        let mut host = Vectors { prepared: &prepared, result: Vec::new(), released: Vec::new() };
        // SAFETY: `x` and the host's result are dense float32 vectors of the prepared length.
        unsafe { prepared.run(&mut arguments, 0, &mut host) }.unwrap();
        assert_eq!(prepared.outputs(), [Output::Whole(Base::Result(0))]);
        assert_eq!(host.result, x.iter().map(|x| x * (-1000 - length) as f32).collect::<Vec<_>>());
        assert_eq!(host.released, [1]);
    }
    statistics().plans_compiled - before
}

/// It is one test, because the count of plans is the whole process's.
#[test]
fn plans_are_shared_and_bounded() {
    let dynamic = scaling(Dynamic { value: true, sizes: vec![0], strides: Vec::new() });
    assert_eq!(plans_for(&dynamic, 65..=128), 1);
    assert_eq!(plans_for(&dynamic, [0, 1, 100, 1, 0]), 2);

    let fixed = scaling(Dynamic::default());
    assert_eq!(plans_for(&fixed, 1..=50), 50);
    assert_eq!(plans_for(&fixed, [50, 40]), 0);
    assert_eq!(plans_for(&fixed, [1]), 1);

    std::thread::scope(|scope| {
        for thread in 0..4 {
            let fixed = &fixed;
            scope.spawn(move || plans_for(fixed, (0..60).map(|call| (call * 7 + thread) % 45)));
        }
    });
}
