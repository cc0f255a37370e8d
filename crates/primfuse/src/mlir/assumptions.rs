//! Turns guards into assertions in the user's terms, and leaves out those that cannot fail.

use std::collections::BTreeSet;

use primfuse_ir::{Atom, Error, ErrorKind, Guard, Guards, Origin, Relation, Result, Size, Symbol};
use primfuse_mlir::Function;

use super::bounds::always_holds;

/// What a size that depends on elements is taken to be like: neither 0 nor 1, and seldom too large.
const MEASURED_HINT: i64 = 2;

struct Described {
    name: String,
    /// The least value that is accepted.
    least: Option<i64>,
    is_measured: bool,
}

#[derive(Default)]
pub(super) struct Symbols {
    guards: Guards,
    described: Vec<Described>,
    /// As a relation and the difference of its sides.
    asserted: BTreeSet<(Relation, Size)>,
}

impl Symbols {
    pub fn add(&mut self, name: String, hint: i64, least: Option<i64>) -> Symbol {
        self.described.push(Described { name, least, is_measured: false });
        self.guards.new_symbol(hint)
    }

    pub fn derive(&mut self, definition: &Size) -> Symbol {
        self.add(self.in_words(definition), self.guards.hint(definition), None)
    }

    pub fn measured(&mut self) -> Symbol {
        self.described.push(Described {
            name: "(a size that depends on elements)".into(),
            least: None,
            is_measured: true,
        });
        self.guards.new_symbol(MEASURED_HINT)
    }

    /// A decomposition may fail only for what is assumed of a size that depends on elements.
    pub fn explained(&self, error: Error) -> Error {
        if !self.described.iter().any(|own| own.is_measured) {
            return error;
        }
        let cause = format!(
            "there is no MLIR lowering unless a size that depends on elements can be {MEASURED_HINT}"
        );
        Error::new(ErrorKind::Unsupported, format!("{cause}: {error}"))
    }

    /// The symbols, with nothing assumed.
    pub fn guards(&self) -> Guards {
        self.guards.clone()
    }

    pub fn assert_least(&mut self, symbol: Symbol, function: &mut Function) {
        let Described { name, least: Some(least), .. } = &self.described[symbol.0 as usize] else { return };
        let guard = Guard { left: symbol.into(), relation: Relation::AtLeast, right: (*least).into() };
        function.locate(&Origin::default());
        function.assert_guard(&guard, &format!("the program needs {name} >= {least}"));
    }

    pub fn assert_guards(
        &mut self,
        guards: &Guards,
        do_strides_show: bool,
        function: &mut Function,
    ) -> Result<()> {
        for (guard, reason) in guards.reasons() {
            let difference = &guard.left - &guard.right;
            let is_measured = |symbol: Symbol| self.described[symbol.0 as usize].is_measured;
            let fixes_one = matches!(difference.terms(), [only] if matches!(only.factors[..], [Atom::Symbol(own)] if is_measured(own)));
            if guard.relation == Relation::Equal && fixes_one {
                let message = format!(
                    "{} has no MLIR lowering here, since its primitives change with a size that depends on elements",
                    Self::culprit(&reason.origin)
                );
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            // The strides that suit all longer dims also suit shorter ones.
            if do_strides_show || !(reason.is_about_layout && always_holds(guard, &|_| Some(2))) {
                self.assert(guard, &reason.origin, function);
            }
        }
        Ok(())
    }

    pub fn assert(&mut self, guard: &Guard, origin: &Origin, function: &mut Function) {
        let normal = match guard.relation {
            Relation::Less => (Relation::AtLeast, &guard.right - &guard.left - 1),
            relation => (relation, &guard.left - &guard.right),
        };
        if always_holds(guard, &|symbol| self.described[symbol.0 as usize].least)
            || !self.asserted.insert(normal)
        {
            return;
        }
        let (left, right) = (self.in_words(&guard.left), self.in_words(&guard.right));
        let needed = match (guard.left.as_const(), guard.relation) {
            (None, relation) => format!("{left} {relation} {right}"),
            (_, Relation::Less) => format!("{right} > {left}"),
            (_, Relation::AtLeast) => format!("{right} <= {left}"),
            (_, relation) => format!("{right} {relation} {left}"),
        };
        function.locate(origin);
        function.assert_guard(guard, &format!("{} needs {needed}", Self::culprit(origin)));
    }

    fn culprit(Origin { operator, source }: &Origin) -> String {
        match source {
            _ if operator.is_empty() => "the program".into(),
            Some(source) => format!("{operator} at {source}"),
            None => operator.clone(),
        }
    }

    fn in_words(&self, size: &Size) -> String {
        let word = |piece: &str| {
            let (token, rest) =
                piece.split_at(piece.trim_end_matches(|own: char| !own.is_alphanumeric()).len());
            let number = token.strip_prefix('s').and_then(|digits| digits.parse::<usize>().ok());
            format!("{}{rest}", number.map_or(token, |number| &self.described[number].name))
        };
        size.to_string().split_inclusive(|own: char| !own.is_alphanumeric()).map(word).collect()
    }
}
