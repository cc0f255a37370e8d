//! Questions about symbolic sizes. Each is answered from the hints, and its answer is recorded.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::{Origin, Size, Symbol};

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

/// Why a guard was asked for.
#[derive(Clone, Debug, Default)]
pub struct Reason {
    /// The first call that asked.
    pub origin: Arc<Origin>,
    /// Whether only strides depend on the answer.
    pub is_about_layout: bool,
}

/// A program's symbols, the values that they had when it was compiled, and all that was assumed of them.
#[derive(Clone, Debug, Default)]
pub struct Guards {
    hints: Vec<i64>,
    assumed: BTreeMap<Guard, Reason>,
    /// That of the questions being asked.
    pub(crate) reason: Reason,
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
            let reason = self.assumed.entry(guard).or_insert_with(|| self.reason.clone());
            if reason.is_about_layout && !self.reason.is_about_layout {
                *reason = self.reason.clone();
            }
        }
        answer
    }

    pub fn iter(&self) -> impl Iterator<Item = &Guard> {
        self.assumed.keys()
    }

    pub fn reasons(&self) -> impl Iterator<Item = (&Guard, &Reason)> {
        self.assumed.iter()
    }

    /// Asks questions on which only strides depend.
    pub fn about_layout<T>(&mut self, ask: impl FnOnce(&mut Self) -> T) -> T {
        self.reason.is_about_layout = true;
        let answer = ask(self);
        self.reason.is_about_layout = false;
        answer
    }

    /// Whether what was compiled is valid for these values of the symbols.
    pub fn hold(&self, symbols: &[i64]) -> bool {
        self.iter().all(|guard| guard.holds(symbols))
    }
}

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Relation::Equal => "==",
            Relation::NotEqual => "!=",
            Relation::Less => "<",
            Relation::AtLeast => ">=",
        })
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.left, self.relation, self.right)
    }
}
