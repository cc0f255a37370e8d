//! Shows that a guard holds for all sizes, from the least value of each symbol.

use primfuse_ir::{Atom, Guard, Relation, Size, Symbol};

type Least<'a> = &'a dyn Fn(Symbol) -> Option<i64>;

/// A `false` only says that it could not be shown.
pub(super) fn always_holds(Guard { left, relation, right }: &Guard, least: Least) -> bool {
    let is_at_least = |size: Size, bound: i64| {
        let shifted = size.substitute(&|own| least(own).map(|start| Size::from(own) + start));
        lower_bound(&shifted, least).is_some_and(|lowest| lowest >= bound)
    };
    match relation {
        // This stands for no bound, as at the end of a slice.
        _ if [left, right].contains(&&i64::MAX.into()) => true,
        Relation::Equal => left == right,
        Relation::NotEqual => is_at_least(left - right, 1) || is_at_least(right - left, 1),
        Relation::Less => is_at_least(right - left, 1),
        Relation::AtLeast => is_at_least(left - right, 0),
    }
}

/// For a size whose symbols count from their least values.
fn lower_bound(size: &Size, least: Least) -> Option<i64> {
    let bound = |size| lower_bound(size, least);
    let of_atom = |atom| match atom {
        &Atom::Symbol(symbol) => least(symbol).map(|_| 0),
        Atom::FloorDiv(a, b) => Some(bound(a)?.div_euclid(b.as_const().filter(|&own| own > 0)?)),
        Atom::Min(a, b) => Some(bound(a)?.min(bound(b)?)),
        Atom::Max(a, b) => bound(a).max(bound(b)),
    };
    size.terms().iter().try_fold(size.constant_term(), |sum, term| {
        let times = |product: i64, atom| product.checked_mul(of_atom(atom).filter(|&own| own >= 0)?);
        let coefficient = Some(term.coefficient).filter(|&own| own > 0)?;
        sum.checked_add(term.factors.iter().try_fold(coefficient, times)?)
    })
}
