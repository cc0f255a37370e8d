//! Questions about symbolic sizes. Each is answered from the hints, and its answer is recorded.

use std::collections::BTreeSet;
use std::fmt;

use crate::{Size, Symbol};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    Equal,
    NotEqual,
    Less,
    AtLeast,
}

/// Something that was assumed about the symbols.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Guard {
    pub left: Size,
    pub relation: Relation,
    pub right: Size,
}

impl Guard {
    pub fn holds(&self, symbols: &[i64]) -> bool {
        let (left, right) = (self.left.evaluate(symbols), self.right.evaluate(symbols));
        match self.relation {
            Relation::Equal => left == right,
            Relation::NotEqual => left != right,
            Relation::Less => left < right,
            Relation::AtLeast => left >= right,
        }
    }
}

/// A program's symbols, the values that they had when it was compiled, and all that was assumed of them.
#[derive(Clone, Debug, Default)]
pub struct Guards {
    hints: Vec<i64>,
    assumed: BTreeSet<Guard>,
}

impl Guards {
    pub fn new_symbol(&mut self, hint: i64) -> Symbol {
        self.hints.push(hint);
        Symbol(self.hints.len() as u32 - 1)
    }

    /// The hint of each symbol, by its number.
    pub fn hints(&self) -> &[i64] {
        &self.hints
    }

    /// The size's value at compile time. It records nothing, so only speed, the order of a sum or a message may
    /// depend on it.
    pub fn hint(&self, size: &Size) -> i64 {
        size.evaluate(&self.hints)
    }

    pub fn equal(&mut self, left: impl Into<Size>, right: impl Into<Size>) -> bool {
        self.ask(left.into(), right.into(), Relation::Equal, Relation::NotEqual)
    }

    pub fn less(&mut self, left: impl Into<Size>, right: impl Into<Size>) -> bool {
        self.ask(left.into(), right.into(), Relation::Less, Relation::AtLeast)
    }

    /// Like [`Self::equal`] for a shortcut that is only valid on `true`: a `false` records nothing.
    pub fn assume_equal(&mut self, left: &Size, right: &Size) -> bool {
        self.hint(left) == self.hint(right) && self.equal(left, right)
    }

    /// Fixes the size to its hint.
    pub fn specialize(&mut self, size: &Size) -> i64 {
        let hint = self.hint(size);
        self.equal(size, hint);
        hint
    }

    fn ask(&mut self, left: Size, right: Size, relation: Relation, opposite: Relation) -> bool {
        let mut guard = Guard { left, relation, right };
        let answer = guard.holds(&self.hints);
        if guard.left.terms() != guard.right.terms() {
            guard.relation = if answer { relation } else { opposite };
            self.assumed.insert(guard);
        }
        answer
    }

    pub fn iter(&self) -> impl Iterator<Item = &Guard> {
        self.assumed.iter()
    }

    /// Whether what was compiled is valid for these values of the symbols.
    pub fn hold(&self, symbols: &[i64]) -> bool {
        self.iter().all(|guard| guard.holds(symbols))
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let relation = match self.relation {
            Relation::Equal => "==",
            Relation::NotEqual => "!=",
            Relation::Less => "<",
            Relation::AtLeast => ">=",
        };
        write!(f, "{} {relation} {}", self.left, self.right)
    }
}
