//! The text is compiled and run by the Python tests.

use primfuse::{Builder, DType, ErrorKind, MlirWeights, Program, Tensor};

use crate::sample;

#[test]
fn a_built_program_keeps_its_named_dims_dynamic() {
    let graph = Builder::new();
    let [x, y] = ["x", "y"].map(|name| graph.input(name, DType::F32, ["rows".into(), 2.into()]));
    let gain = graph.weight(Tensor::new(vec![1.0f32, 2.0], &[2]).unwrap());
    let sum = graph.mul(graph.add(x, y, 1), gain);
    let program = graph.finish([("sum", sum)]).unwrap();
    let text = program.to_mlir(MlirWeights::Embedded).unwrap().to_string();
    assert!(text.contains("tensor<?x2xf32> // \"sum\""), "{text}");
    assert!(text.contains("needs y.size(0) == x.size(0)"), "{text}");
    assert!(text.contains("weight_2: \"0x080000000000803f00000040\""), "{text}");
}

#[test]
fn state_is_an_argument_and_a_result() {
    let text =
        Program::load(sample("tally.pt2")).unwrap().to_mlir(MlirWeights::Embedded).unwrap().to_string();
    assert!(text.contains("// \"updated "), "{text}");
}

#[test]
fn what_cannot_be_lowered_names_its_operator() {
    let graph = Builder::new();
    let x = graph.input("x", DType::F32, [1.into(), 1.into(), 8.into()]);
    let kernel = graph.reshape(graph.masked_select(x, graph.gt(x, 0)), &[1, 1, -1]);
    let filtered = graph.conv1d(x, kernel, None, &[1], &[0], &[1], 1);
    let error = graph.finish([("filtered", filtered)]).unwrap().to_mlir(MlirWeights::Embedded).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unsupported);
    assert!(
        error.message.starts_with("aten.conv1d.default at") && error.message.contains("no MLIR lowering"),
        "{error}"
    );
}
