use primfuse::{Builder, DType, ErrorKind, Tensor, View};

use crate::{assert_close, classified, features};

#[test]
fn a_built_classifier_is_the_exported_one() {
    let graph = Builder::new();
    let x = graph.input("features", DType::F32, ["batch".into(), 4.into()]);
    let weight = graph.div(graph.remainder(graph.arange_to(12.0, None), 5), 4);
    let bias = graph.weight(Tensor::new(vec![0.5f32, 0.0, -0.5], &[3]).unwrap());
    let shares = graph.softmax(graph.linear(x, graph.reshape(weight, &[3, 4]), Some(bias)), -1, None);
    let [top, _] = graph.max_dim(shares, 1, false);
    let program = graph.finish([("shares", shares), ("top", top)]).unwrap();
    for rows in [5, 1, 9] {
        let features = features(rows);
        let outputs = program.run([View::new(&features, &[rows, 4]).unwrap()]).unwrap();
        let expected = classified(&features);
        assert_close(outputs.tensor("shares").unwrap().as_slice().unwrap(), &expected);
        let top: Vec<f32> = expected.chunks(3).map(|row| row.iter().copied().fold(0.0, f32::max)).collect();
        assert_close(outputs.tensor("top").unwrap().as_slice().unwrap(), &top);
    }
}

#[test]
fn tensors_and_numbers_promote_as_in_pytorch() {
    let graph = Builder::new();
    let x = graph.input("x", DType::I32, [2.into()]);
    let results = [("whole", graph.add(x, 1, 2)), ("real", graph.mul(x, 0.5)), ("square", graph.mul(x, x))];
    let outputs = graph.finish(results).unwrap().run([View::new(&[3, 4], &[2]).unwrap()]).unwrap();
    assert_eq!(outputs.tensor("whole").unwrap().as_slice::<i32>().unwrap(), [5, 6]);
    assert_eq!(outputs.tensor("real").unwrap().as_slice::<f32>().unwrap(), [1.5, 2.0]);
    assert_eq!(outputs.tensor("square").unwrap().as_slice::<i32>().unwrap(), [9, 16]);
}

#[test]
fn a_weight_that_is_written_is_state() {
    let graph = Builder::new();
    let count = graph.weight(Tensor::new(vec![10i64], &[]).unwrap());
    let next = graph.call("aten.add_.Tensor", [count.into(), 1.into()]);
    let program = graph.finish([("count", next)]).unwrap();
    let call = || program.run(None::<View>).unwrap().into_tensor(0).unwrap().into_vec::<i64>().unwrap();
    assert_eq!([call(), call()], [[11], [12]]);
}

#[test]
fn errors_name_the_line_or_the_operator() {
    let graph = Builder::new();
    let x = graph.input("x", DType::F32, [3.into()]);
    let (shares, line) = (graph.softmax(x, 2, None), line!());
    let error =
        graph.finish([("y", shares)]).unwrap().run([View::new(&[0f32; 3], &[3]).unwrap()]).unwrap_err();
    assert!(
        error.kind == ErrorKind::Index && error.message.contains(&format!("building.rs:{line}")),
        "{error}"
    );

    let graph = Builder::new();
    let missing = graph.call("aten.linalg_qr.default", []);
    assert!(graph.finish([("y", missing)]).unwrap_err().message.contains("lacks aten.linalg_qr.default"));
}
