//! Rough costs for each element, counted in additions. They steer speed, never results.

use primfuse_ir::{Binary, DType, Elementwise, Unary};

use crate::{Body, Expr};

/// Of reading or writing one element that is next to the one before.
pub(crate) const ACCESS: i64 = 2;

/// Of each element of a contraction's factors and result, which are usually in a far cache.
pub(crate) const STREAMED: i64 = 6;

/// Roughly how many additions the function costs.
pub fn of_elementwise(op: &Elementwise) -> i64 {
    match op {
        Elementwise::Unary(Unary::Sqrt) | Elementwise::Binary(Binary::Div) => 8,
        Elementwise::Unary(
            Unary::Exp | Unary::Expm1 | Unary::Log | Unary::Log1p | Unary::Tanh | Unary::Erf,
        ) => 20,
        Elementwise::Unary(Unary::Sin | Unary::Cos) | Elementwise::Binary(Binary::Rem) => 30,
        Elementwise::Unary(Unary::Lgamma | Unary::Digamma | Unary::Trigamma) => 60,
        Elementwise::Binary(Binary::Pow) | Elementwise::Philox => 150,
        Elementwise::Binary(Binary::Zeta) => 2000,
        Elementwise::Convert(DType::BF16) => 6,
        _ => 1,
    }
}

pub(crate) fn of_body<A>(body: &Body<A>) -> i64 {
    let exprs = body.exprs.iter().map(|expr| match expr {
        Expr::Constant(_) | Expr::Prefetch(_) => 0,
        Expr::Apply(op, _) => of_elementwise(op),
        Expr::Index(..) | Expr::Load(_) | Expr::Bind(..) => ACCESS,
    });
    exprs.sum::<i64>() + ACCESS * body.sinks.len() as i64
}
