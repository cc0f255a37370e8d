//! Symbolic integers: extents, strides, offsets and loop indices.

use std::fmt;
use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

/// An integer that is known only at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol(pub u32);

/// A polynomial over [`Atom`]s in normal form, so that `==` sees through reordering and distribution.
///
/// `==` and `<` compare structure. Ask [`crate::Guards`] about values.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Size {
    terms: Option<Arc<[Term]>>,
    constant: i64,
}

/// A nonzero coefficient times one or more sorted factors.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term {
    pub factors: Vec<Atom>,
    pub coefficient: i64,
}

/// There is no remainder: as `a - b * (a // b)`, it cancels when an index is flattened again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    Symbol(Symbol),
    /// Rounds down. Simplification takes the divisor to be nonzero, and evaluation gives 0 where it is not.
    FloorDiv(Size, Size),
    Min(Size, Size),
    Max(Size, Size),
}

impl Size {
    pub const ZERO: Size = Size { terms: None, constant: 0 };
    pub const ONE: Size = Size { terms: None, constant: 1 };

    fn normalize(mut terms: Vec<Term>, mut constant: i64) -> Size {
        terms.sort();
        let mut merged: Vec<Term> = Vec::with_capacity(terms.len());
        for term in terms {
            match merged.last_mut() {
                _ if term.factors.is_empty() => constant = constant.wrapping_add(term.coefficient),
                Some(last) if last.factors == term.factors => {
                    last.coefficient = last.coefficient.wrapping_add(term.coefficient);
                }
                _ => merged.push(term),
            }
        }
        merged.retain(|term| term.coefficient != 0);
        Size { terms: (!merged.is_empty()).then(|| merged.into()), constant }
    }

    pub fn as_const(&self) -> Option<i64> {
        self.terms.is_none().then_some(self.constant)
    }

    pub fn as_symbol(&self) -> Option<Symbol> {
        match (self.terms(), self.constant) {
            ([Term { factors, coefficient: 1 }], 0) => match factors[..] {
                [Atom::Symbol(symbol)] => Some(symbol),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn terms(&self) -> &[Term] {
        self.terms.as_deref().unwrap_or_default()
    }

    pub fn constant_term(&self) -> i64 {
        self.constant
    }

    /// The terms, then the constant as a term without factors.
    fn monomials(&self) -> impl Iterator<Item = Term> {
        let constant = (self.constant != 0).then(|| Term { factors: Vec::new(), coefficient: self.constant });
        self.terms().iter().cloned().chain(constant)
    }

    /// `(quotient, rest)` with `self == quotient * divisor + rest`, where the quotient takes each term that
    /// the divisor visibly divides.
    pub fn split_multiples(&self, divisor: &Size) -> (Size, Size) {
        let divisor_terms: Vec<Term> = divisor.monomials().collect();
        let Some(leading) = divisor_terms.iter().max_by_key(|term| term.factors.len()) else {
            return (Size::ZERO, self.clone());
        };
        let (mut quotient, mut rest) = (Size::ZERO, self.clone());
        for part in self.monomials().filter_map(|term| term.divided_by(leading)) {
            let part = Size::from(part);
            let reduced = &rest - &part * divisor;
            if reduced.monomials().count() + divisor_terms.len() == rest.monomials().count() {
                (quotient, rest) = (quotient + part, reduced);
            }
        }
        (quotient, rest)
    }

    /// Division that rounds down, as Python's `//` does.
    pub fn floor_div(&self, divisor: impl Into<Size>) -> Size {
        let divisor = divisor.into();
        if let (Some(a), Some(b)) = (self.as_const(), divisor.as_const()) {
            return floor_div(a, b).into();
        }
        let (quotient, rest) = self.split_multiples(&divisor);
        match (rest.as_const(), divisor.as_const()) {
            (Some(0), _) => quotient,
            (Some(a), Some(b)) => quotient + floor_div(a, b),
            _ => quotient + Size::from(Atom::FloorDiv(rest, divisor)),
        }
    }

    /// Division by a positive divisor that rounds up.
    pub fn ceil_div(&self, divisor: impl Into<Size>) -> Size {
        let divisor = divisor.into();
        (self + &divisor - 1).floor_div(divisor)
    }

    /// The remainder with the divisor's sign, as Python's `%` gives.
    pub fn modulo(&self, divisor: impl Into<Size>) -> Size {
        let divisor = divisor.into();
        self - self.floor_div(&divisor) * divisor
    }

    pub fn minimum(&self, other: impl Into<Size>) -> Size {
        let [low, high] = self.ordered_with(other.into());
        if low.terms == high.terms { low } else { Atom::Min(low, high).into() }
    }

    pub fn maximum(&self, other: impl Into<Size>) -> Size {
        let [low, high] = self.ordered_with(other.into());
        if low.terms == high.terms { high } else { Atom::Max(low, high).into() }
    }

    fn ordered_with(&self, other: Size) -> [Size; 2] {
        if *self <= other { [self.clone(), other] } else { [other, self.clone()] }
    }

    /// The value, given the value of each symbol by its number.
    pub fn evaluate(&self, symbols: &[i64]) -> i64 {
        self.terms().iter().fold(self.constant, |sum, term| {
            let factors = term.factors.iter().map(|atom| atom.evaluate(symbols));
            sum.wrapping_add(factors.fold(term.coefficient, i64::wrapping_mul))
        })
    }

    /// Replaces each symbol for which `replacement` gives a size.
    pub fn substitute(&self, replacement: &impl Fn(Symbol) -> Option<Size>) -> Size {
        if self.terms.is_none() {
            return self.clone();
        }
        let mut terms = Vec::new();
        for term in self.terms() {
            let factors = term.factors.iter().map(|atom| atom.substitute(replacement));
            terms.extend(factors.fold(Size::from(term.coefficient), Mul::mul).monomials());
        }
        Size::normalize(terms, self.constant)
    }

    /// Whether `test` holds for some symbol, at any depth.
    pub fn any_symbol(&self, test: &mut impl FnMut(Symbol) -> bool) -> bool {
        self.terms().iter().flat_map(|term| &term.factors).any(|atom| atom.any_symbol(test))
    }

    pub fn mentions(&self, symbol: Symbol) -> bool {
        self.any_symbol(&mut |other| other == symbol)
    }

    /// How much the size grows when `symbol` grows by one, if it is linear in `symbol`.
    pub fn stride_along(&self, symbol: Symbol) -> Option<Size> {
        let mut terms = Vec::new();
        for term in self.terms() {
            let mut uses = term.factors.iter().filter(|atom| atom.any_symbol(&mut |other| other == symbol));
            match (uses.next(), uses.next()) {
                (None, _) => {}
                (Some(atom @ Atom::Symbol(_)), None) => {
                    terms.extend(term.divided_by(&Term { factors: vec![atom.clone()], coefficient: 1 }));
                }
                _ => return None,
            }
        }
        Some(Size::normalize(terms, 0))
    }

    fn plus(&self, other: &Size) -> Size {
        let constant = self.constant.wrapping_add(other.constant);
        match (&self.terms, &other.terms) {
            (terms, None) | (None, terms) => Size { terms: terms.clone(), constant },
            (Some(a), Some(b)) => Size::normalize([&a[..], &b[..]].concat(), constant),
        }
    }

    fn minus(&self, other: &Size) -> Size {
        self.plus(&-other)
    }

    fn times(&self, other: &Size) -> Size {
        match (self.as_const(), other.as_const()) {
            (Some(a), Some(b)) => a.wrapping_mul(b).into(),
            (Some(1), _) => other.clone(),
            (_, Some(1)) => self.clone(),
            _ => {
                let products = self.monomials().flat_map(|a| other.monomials().map(move |b| a.times(b)));
                Size::normalize(products.collect(), 0)
            }
        }
    }
}

impl Term {
    fn times(&self, mut other: Term) -> Term {
        other.factors.extend_from_slice(&self.factors);
        other.factors.sort();
        Term { factors: other.factors, coefficient: self.coefficient.wrapping_mul(other.coefficient) }
    }

    fn divided_by(&self, divisor: &Term) -> Option<Term> {
        if self.coefficient.checked_rem(divisor.coefficient)? != 0 {
            return None;
        }
        let mut factors = self.factors.clone();
        for factor in &divisor.factors {
            factors.remove(factors.iter().position(|own| own == factor)?);
        }
        Some(Term { factors, coefficient: self.coefficient / divisor.coefficient })
    }
}

impl Atom {
    fn evaluate(&self, symbols: &[i64]) -> i64 {
        match self {
            Atom::Symbol(symbol) => symbols[symbol.0 as usize],
            Atom::FloorDiv(a, b) => floor_div(a.evaluate(symbols), b.evaluate(symbols)),
            Atom::Min(a, b) => a.evaluate(symbols).min(b.evaluate(symbols)),
            Atom::Max(a, b) => a.evaluate(symbols).max(b.evaluate(symbols)),
        }
    }

    fn substitute(&self, replacement: &impl Fn(Symbol) -> Option<Size>) -> Size {
        match self {
            Atom::Symbol(symbol) => replacement(*symbol).unwrap_or_else(|| (*symbol).into()),
            Atom::FloorDiv(a, b) => a.substitute(replacement).floor_div(b.substitute(replacement)),
            Atom::Min(a, b) => a.substitute(replacement).minimum(b.substitute(replacement)),
            Atom::Max(a, b) => a.substitute(replacement).maximum(b.substitute(replacement)),
        }
    }

    pub fn any_symbol(&self, test: &mut impl FnMut(Symbol) -> bool) -> bool {
        match self {
            Atom::Symbol(symbol) => test(*symbol),
            Atom::FloorDiv(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                a.any_symbol(test) || b.any_symbol(test)
            }
        }
    }
}

fn floor_div(a: i64, b: i64) -> i64 {
    if b == 0 {
        return 0;
    }
    let remainder = a.wrapping_rem(b);
    a.wrapping_div(b) - i64::from(remainder != 0 && (remainder < 0) != (b < 0))
}

impl From<i64> for Size {
    fn from(constant: i64) -> Size {
        Size { terms: None, constant }
    }
}

impl From<&Size> for Size {
    fn from(size: &Size) -> Size {
        size.clone()
    }
}

impl From<Symbol> for Size {
    fn from(symbol: Symbol) -> Size {
        Atom::Symbol(symbol).into()
    }
}

impl From<Atom> for Size {
    fn from(atom: Atom) -> Size {
        Size { terms: Some(Arc::new([Term { factors: vec![atom], coefficient: 1 }])), constant: 0 }
    }
}

impl From<Term> for Size {
    fn from(term: Term) -> Size {
        Size::normalize(vec![term], 0)
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $implementation:ident),*) => {$(
        impl<T: Into<Size>> $trait<T> for Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                self.$implementation(&other.into())
            }
        }
        impl<T: Into<Size>> $trait<T> for &Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                self.$implementation(&other.into())
            }
        }
    )*};
}
arithmetic!(Add add plus, Sub sub minus, Mul mul times);

impl Neg for &Size {
    type Output = Size;
    fn neg(self) -> Size {
        self * -1
    }
}

impl<T: Into<Size>> Sum<T> for Size {
    fn sum<I: Iterator<Item = T>>(sizes: I) -> Size {
        sizes.fold(Size::ZERO, Add::add)
    }
}

impl<T: Into<Size>> Product<T> for Size {
    fn product<I: Iterator<Item = T>>(sizes: I) -> Size {
        sizes.fold(Size::ONE, Mul::mul)
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s{}", self.0)
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Atom::Symbol(symbol) => write!(f, "{symbol}"),
            Atom::FloorDiv(a, b) => write!(f, "div({a}, {b})"),
            Atom::Min(a, b) => write!(f, "min({a}, {b})"),
            Atom::Max(a, b) => write!(f, "max({a}, {b})"),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(constant) = self.as_const() {
            return write!(f, "{constant}");
        }
        for (position, term) in self.monomials().enumerate() {
            f.write_str(match (position, term.coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let magnitude = term.coefficient.unsigned_abs();
            let number = (magnitude != 1 || term.factors.is_empty()).then(|| magnitude.to_string());
            let factors: Vec<String> =
                number.into_iter().chain(term.factors.iter().map(Atom::to_string)).collect();
            f.write_str(&factors.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
