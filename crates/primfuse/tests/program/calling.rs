use primfuse::{ErrorKind, Program, Tensor, Value, View};

use crate::{assert_close, classified, features, sample};

fn check_classifier(program: &Program, rows: usize) {
    let features = features(rows);
    let outputs = program.run([View::new(&features, &[rows, 4]).unwrap()]).unwrap();
    assert_close(outputs.tensor("probabilities").unwrap().as_slice().unwrap(), &classified(&features));
    assert_eq!(outputs.tensor(1).unwrap().shape(), [rows]);
}

#[test]
fn files_of_the_oldest_and_the_newest_pytorch_run_at_any_batch() {
    for name in ["classifier-2.9.pt2", "classifier.pt2"] {
        let program = Program::load(sample(name)).unwrap();
        [2, 1, 0, 100, 7].into_iter().for_each(|rows| check_classifier(&program, rows));
    }
}

#[test]
fn threads_share_a_program() {
    let program = &Program::load(sample("classifier.pt2")).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || {
                (0..200).for_each(|call| check_classifier(program, (thread * 13 + call) % 70))
            });
        }
    });
}

fn add(program: &Program, step: f32) -> Vec<f32> {
    let (first, mut second) = (Tensor::new(vec![step, 0.0], &[2]).unwrap(), [0.0f32, 1.0]);
    let inputs: [Value<View>; 3] =
        [(&first).into(), View::new_mut(&mut second, &[2]).unwrap().into(), 2.into()];
    let outputs = program.run(inputs).unwrap();
    assert_eq!((second, outputs.get("output.1").unwrap()), ([0.0; 2], &Value::Int(3)));
    outputs.into_tensor(0).unwrap().into_vec().unwrap()
}

#[test]
fn state_persists_until_it_is_reset_and_never_reaches_the_file() {
    let program = &Program::load(sample("tally.pt2")).unwrap();
    assert_eq!([add(program, 1.0), add(program, 5.0)], [[2.0, 1.0], [12.0, 2.0]]);
    assert_eq!(add(&Program::load(sample("tally.pt2")).unwrap(), 0.0), [0.0, 1.0]);
    program.reset();
    std::thread::scope(|scope| {
        (0..8).for_each(|_| _ = scope.spawn(|| (0..100).for_each(|_| _ = add(program, 1.0))))
    });
    assert_eq!(add(program, 0.0), [1600.0, 801.0]);
}

#[test]
fn wrong_inputs_are_named_with_their_fixes() {
    let program = Program::load(sample("classifier.pt2")).unwrap();
    let floats = [0f32; 404];
    let view = |shape: &[usize]| View::new(&floats[..shape.iter().product()], shape).unwrap();
    let refusals = [
        (program.run([view(&[2, 5])]), "has shape [2, 5], but the program takes float32[s", "dynamic_shapes"),
        (program.run([view(&[4])]), "has shape [4]", "`features`"),
        (program.run([view(&[101, 4])]), "<= 100", "is 101 by dim 0 of `features`"),
        (program.run([View::new(&[0f64; 4], &[1, 4]).unwrap()]), "is float64[1, 4]", "Convert it to float32"),
        (program.run([view(&[1, 4]), view(&[1, 4])]), "2 inputs were given", "features"),
        (program.run_named([("x", view(&[1, 4]))]), "no input `x`", "features"),
        (program.run([3]), "is 3", "float32"),
    ];
    for (outcome, cause, fix) in refusals {
        let message = outcome.unwrap_err().message;
        assert!(message.contains(cause) && message.contains(fix), "{message}");
    }
    check_classifier(&program, 3);
}

#[test]
fn fixed_values_and_written_inputs_are_checked() {
    let program = Program::load(sample("tally.pt2")).unwrap();
    let run = |mode: &str, is_writable: bool| {
        let (first, mut second) = ([1f32; 2], [1f32; 2]);
        let second = if is_writable { View::new_mut(&mut second, &[2]) } else { View::new(&second, &[2]) };
        let first = View::new(&first, &[2]).unwrap();
        program.run_named([
            ("mode", mode.into()),
            ("count", 1.into()),
            ("pair.1", second?.into()),
            ("pair.0", Value::from(first)),
        ])
    };
    assert!(run("mean", true).unwrap_err().message.contains("is \"mean\", but the program takes \"sum\""));
    assert!(run("sum", false).unwrap_err().message.contains("writes to the input `pair.1`"));
    let outputs = run("sum", true).unwrap();
    assert_eq!(outputs.tensor(0).unwrap().as_slice::<f32>().unwrap(), [2.0, 2.0]);
    assert_eq!(outputs.tensor("total").unwrap_err().kind, ErrorKind::Index);
    assert_eq!(outputs.tensor(1).unwrap_err().kind, ErrorKind::Type);
}

#[test]
fn arrays_are_borrowed_in_any_layout() {
    use ndarray::{Array2, ShapeBuilder, s};
    let program = Program::load(sample("classifier.pt2")).unwrap();
    let by_column = Array2::from_shape_vec((6, 4).f(), features(6)).unwrap();
    for rows in
        [by_column.view(), by_column.slice(s![1..;2, ..]), by_column.row(0).broadcast((3, 4)).unwrap()]
    {
        let outputs = program.run([View::try_from(rows).unwrap()]).unwrap();
        let found: Array2<f32> = outputs.into_tensor(0).unwrap().try_into().unwrap();
        assert_close(found.as_slice().unwrap(), &classified(&Vec::from_iter(rows.iter().copied())));
    }
    assert!(View::try_from(by_column.slice(s![..;-1, ..])).unwrap_err().message.contains("reversed"));
}

#[test]
fn a_view_stays_within_its_slice() {
    let elements = [0u8; 6];
    assert!(View::strided(&elements, &[2, 3], &[4, 1]).is_err());
    assert!(View::strided(&elements, &[3, 3], &[usize::MAX / 2 + 1, 1]).is_err());
    assert!(View::new(&elements[..0], &[1 << 32, 1 << 32]).is_err());
    assert!(View::strided(&elements, &[9, 6], &[0, 1]).is_ok());
}
