//! Tracing refuses a node that breaks its primitive's rule.

use primfuse_ir::Coordinate::{Dim, Operand};
use primfuse_ir::DType::*;
use primfuse_ir::{Binary, Error, ErrorKind, Guards, Literal, Window, trace};

use crate::{param, sizes, traced};

macro_rules! refused {
    ($($name:ident: $node:expr;)*) => {$(
        #[test]
        #[should_panic(expected = "ill-typed")]
        fn $name() {
            traced(Guards::default(), || {
                let _ = $node;
                Vec::new()
            });
        }
    )*};
}

fn zero() -> Literal {
    Literal::from_i64(F32, 0)
}

fn window(dim: usize, step: i64, dilation: i64) -> Window {
    Window { dim, step, dilation }
}

refused! {
    promotion: param(F32, &[2]) + param(F64, &[2]);
    implicit_broadcast: param(F32, &[2]) + param(F32, &[1]);
    half_arithmetic: param(BF16, &[2]) * 2.0;
    half_comparison: param(F16, &[2]).lt(0.0);
    float_function_of_integers: param(I32, &[2]).exp();
    bool_arithmetic: param(Bool, &[2]) + 1;
    shift_of_floats: param(F32, &[2]) << 1;
    select_on_integers: param(I32, &[2]).select(0.0, param(F32, &[2]));
    bitcast_to_another_width: param(F32, &[2]).bitcast(I64);
    bitcast_to_bool: param(U8, &[2]).bitcast(Bool);
    table_of_three: param(I32, &[2]).lookup(&[zero(); 3]);
    iota_of_floats: trace::iota(F32, &sizes(&[2]), 0);
    iota_beyond_the_rank: trace::iota(I64, &sizes(&[2]), 1);
    broadcast_of_a_long_dim: param(F32, &[2]).broadcast(&sizes(&[4]));
    broadcast_to_another_rank: param(F32, &[1]).broadcast(&sizes(&[1, 4]));
    reshape_to_another_count: param(F32, &[2, 3]).reshape(&sizes(&[5]));
    negative_extents: param(F32, &[6]).reshape(&sizes(&[-2, -3]));
    transpose_that_repeats_a_dim: param(F32, &[2, 2, 2]).transpose(&[1, 0, 0]);
    sorted_transpose_that_repeats_a_dim: param(F32, &[2, 2]).transpose(&[0, 0]);
    transpose_of_too_few_dims: param(F32, &[2, 2]).transpose(&[0]);
    slice_past_the_end: param(F32, &[5]).slice(0, 1.into(), 3.into(), 2);
    slice_before_the_start: param(F32, &[5]).slice(0, 1.into(), 3.into(), -1);
    strided_past_the_end: param(F32, &[6]).strided(&sizes(&[2, 3]), &sizes(&[3, 1]), 1.into());
    concat_of_unequal_rows: trace::concat(&[param(F32, &[2, 3]), param(F32, &[2, 4])], 0);
    gather_by_int32: param(F32, &[3]).gather(&[Operand(1)], &[param(I32, &[2])]);
    gather_from_nothing: param(F32, &[0]).gather(&[Operand(1)], &[param(I64, &[2])]);
    gather_from_a_short_dim: param(F32, &[3, 1]).gather(&[Operand(1), Dim(0)], &[param(I64, &[2])]);
    windows_that_go_backward: param(F32, &[3]).windows(&[window(0, -1, 1)], &sizes(&[3]));
    windows_without_dilation: param(F32, &[5]).windows(&[window(0, 1, 0)], &sizes(&[2]));
    windows_far_longer_than_the_dim: param(F32, &[3]).windows(&[window(0, 1, 2)], &sizes(&[3]));
    two_windows_in_one_dim: param(F32, &[9]).windows(&[window(0, 1, 1); 2], &sizes(&[2, 2]));
    pad_that_crops_the_start: param(F32, &[3]).pad(&sizes(&[-1]), &sizes(&[2]), zero());
    pad_that_crops_the_end: param(F32, &[3]).pad(&sizes(&[2]), &sizes(&[-1]), zero());
    pad_with_another_dtype: param(F64, &[3]).pad(&sizes(&[1]), &sizes(&[1]), zero());
    update_past_the_end: param(F32, &[5]).update_slice(param(F32, &[3]), &sizes(&[1]), &[2]);
    update_that_stands_still: param(F32, &[5]).update_slice(param(F32, &[3]), &sizes(&[1]), &[0]);
    update_with_another_dtype: param(F32, &[5]).update_slice(param(F64, &[3]), &sizes(&[1]), &[1]);
    scatter_with_too_few_indices: param(F32, &[5]).scatter(param(F32, &[3]), &[Operand(1)], &[param(I64, &[2])], None);
    scatter_into_nothing: param(F32, &[0]).scatter(param(F32, &[2]), &[Operand(1)], &[param(I64, &[2])], None);
    scatter_that_adds_halves: param(F16, &[5]).scatter(param(F16, &[2]), &[Dim(0)], &[], Some(Binary::Add));
    dot_of_integers: param(I32, &[2]).dot(param(I32, &[2]), &[0]);
    dot_of_halves: param(BF16, &[2]).dot(param(BF16, &[2]), &[0]);
    dot_with_an_implicit_broadcast: param(F32, &[2, 3]).dot(param(F32, &[1, 3]), &[1]);
    dot_over_unsorted_dims: param(F32, &[2, 3]).dot(param(F32, &[2, 3]), &[1, 0]);
    scan_beyond_the_rank: trace::scan(&[param(F32, &[2])], 1, &[zero()], |a, b| vec![a[0] + b[0]]);
    reduce_over_unsorted_dims: param(F32, &[2, 3]).sum(&[1, 0]);
    reduce_from_another_dtype: trace::reduce(&[param(F64, &[2])], &[0], &[zero()], |a, b| vec![a[0] + b[0]]);
    reduce_with_an_outer_value: {
        let outer = param(F32, &[]);
        trace::reduce(&[param(F32, &[2])], &[0], &[zero()], |a, b| vec![a[0].fma(outer, b[0])])
    };
    reduce_to_an_outer_value: {
        let outer = param(F32, &[]);
        trace::reduce(&[param(F32, &[2])], &[0], &[zero()], |_, _| vec![outer])
    };
    check_of_integers: trace::check(param(I32, &[]), Error::new(ErrorKind::Runtime, "false"));
    branch_on_a_vector: trace::branch(param(Bool, &[1]), Vec::new, Vec::new);
    branches_that_differ: {
        let x = param(F32, &[]);
        trace::branch(x.is_nan(), || vec![x], || vec![x.convert(F64)])
    };
    loop_that_changes_its_type: trace::repeat_while(&[param(F32, &[])], |x| x[0].is_nan(), |x| vec![x[0].convert(F64)]);
}
