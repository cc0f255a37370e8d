use fastrand::Rng;
use primfuse_ir::{DType, Guards, Size, TensorType, trace};

use crate::traced;

fn with_hints<const N: usize>(hints: [i64; N]) -> (Guards, [Size; N]) {
    let mut guards = Guards::default();
    let symbols = hints.map(|hint| guards.new_symbol(hint).into());
    (guards, symbols)
}

#[test]
fn guards_hold_exactly_where_every_answer_stays() {
    let answers = |hints| {
        let (mut guards, [a, b]) = with_hints(hints);
        let answers = [guards.equal(&a, &b), guards.less(&a * 2, &b + 3), guards.equal(b.modulo(2), 0)];
        (guards, answers)
    };
    let rng = &mut Rng::with_seed(0);
    for _ in 0..1000 {
        let [first, second] = [(); 2].map(|()| [rng.i64(0..6), rng.i64(0..6)]);
        let (guards, expected) = answers(first);
        assert_eq!(guards.hold(&second), answers(second).1 == expected, "{first:?}, then {second:?}");
    }
}

#[test]
fn what_is_always_so_is_not_recorded() {
    let (mut guards, [n]) = with_hints([5]);
    assert!(guards.less(&n, &n + 1) && guards.equal(&n * 2, &n + &n) && !guards.equal(2, 3));
    assert_eq!(guards.hint(&(n * 3)), 15);
    assert_eq!(guards.iter().count(), 0);
}

#[test]
fn a_shortcut_is_recorded_only_when_taken() {
    let (mut guards, [a, b, c]) = with_hints([4, 4, 5]);
    assert!(guards.assume_equal(&a, &b) && !guards.assume_equal(&a, &c));
    assert!(guards.hold(&[7, 7, 7]) && !guards.hold(&[4, 5, 5]));
}

#[test]
fn specializing_fixes_the_size() {
    let (mut guards, [a, b]) = with_hints([2, 6]);
    assert_eq!(guards.specialize(&(a * b)), 12);
    assert!(guards.hold(&[3, 4]) && !guards.hold(&[2, 7]));
}

#[test]
fn tracing_records_what_a_node_takes_for_granted() {
    let (guards, extents) = with_hints([4, 4]);
    let (_, guards) = traced(guards, || {
        let [a, b] =
            extents.map(|extent| trace::param(TensorType { dtype: DType::F32, shape: vec![extent] }));
        vec![(a + b).slice(0, 2.into(), 1.into(), 1)]
    });
    assert!(guards.hold(&[9, 9]) && !guards.hold(&[4, 5]) && !guards.hold(&[2, 2]));
}
