//! Symbolic sizes as `index` values, and the assertions about them.

use primfuse_ir::{Atom, DType, Graph, Guard, Relation, Size, Symbol};

use crate::scalar::Scalar;
use crate::syntax::quoted;
use crate::{Function, Tensor};

impl Function<'_> {
    /// From here on, the symbol is the tensor's size in this dim or, with no dim, its only element.
    pub fn define(&mut self, symbol: Symbol, tensor: &Tensor, dim: Option<usize>) {
        let value = match dim {
            Some(dim) => {
                let dim = self.size(&(dim as i64).into());
                self.pure(format!("tensor.dim {tensor}, {dim} : {}", tensor.type_name()))
            }
            None => {
                let element = self.extract(tensor, &[]);
                self.index_of(&element)
            }
        };
        self.symbols.insert(symbol, value);
    }

    /// From here on, the symbol is this size.
    pub fn define_as(&mut self, symbol: Symbol, size: &Size) {
        let value = self.size(size);
        self.symbols.insert(symbol, value);
    }

    pub fn assert_guard(&mut self, Guard { left, relation, right }: &Guard, message: &str) {
        let predicate = match relation {
            Relation::Equal => "eq",
            Relation::NotEqual => "ne",
            Relation::Less => "slt",
            Relation::AtLeast => "sge",
        };
        let (left, right) = (self.size(left), self.size(right));
        let holds = self.compare_indices(predicate, &left, &right);
        self.assert(&holds, message);
    }

    /// The condition is a function of scalars, which is given the sizes as int64.
    pub fn assert_of(&mut self, condition: &Graph, sizes: &[Size], message: &str) {
        let arguments = Vec::from_iter(sizes.iter().map(|size| self.size_scalar(size)));
        let holds = self.scalar_region(condition, &condition.body, &arguments);
        self.assert(&holds[0].name, message);
    }

    pub(crate) fn assert(&mut self, holds: &str, message: &str) {
        self.line(&format!("cf.assert {holds}, {}", quoted(message)));
    }

    pub(crate) fn size(&mut self, size: &Size) -> String {
        let mut parts = Vec::new();
        for term in size.terms() {
            let mut factors = Vec::from_iter(term.factors.iter().map(|atom| self.atom(atom)));
            factors.extend((term.coefficient != 1).then(|| self.size(&term.coefficient.into())));
            parts.extend(factors.into_iter().reduce(|a, b| self.on_indices("muli", &a, &b)));
        }
        if parts.is_empty() || size.constant_term() != 0 {
            parts.push(self.pure(format!("arith.constant {} : index", size.constant_term())));
        }
        parts.into_iter().reduce(|a, b| self.on_indices("addi", &a, &b)).expect("there is a part")
    }

    fn atom(&mut self, atom: &Atom) -> String {
        let (operation, a, b) = match atom {
            Atom::Symbol(symbol) => return self.symbols[symbol].clone(),
            Atom::FloorDiv(a, b) => ("floordivsi", a, b),
            Atom::Min(a, b) => ("minsi", a, b),
            Atom::Max(a, b) => ("maxsi", a, b),
        };
        let (a, b) = (self.size(a), self.size(b));
        self.on_indices(operation, &a, &b)
    }

    pub(crate) fn on_indices(&mut self, operation: &str, a: &str, b: &str) -> String {
        self.pure(format!("arith.{operation} {a}, {b} : index"))
    }

    pub(crate) fn compare_indices(&mut self, predicate: &str, a: &str, b: &str) -> String {
        self.pure(format!("arith.cmpi {predicate}, {a}, {b} : index"))
    }

    /// `start + Σ index * step`.
    pub(crate) fn stepped<'i>(
        &mut self,
        start: &Size,
        steps: impl IntoIterator<Item = (&'i String, Size)>,
    ) -> String {
        let mut sum = (*start != Size::ZERO).then(|| self.size(start));
        for (index, step) in steps.into_iter().filter(|(_, step)| *step != Size::ZERO) {
            let factor = (step != Size::ONE).then(|| self.size(&step));
            let term = factor.map_or(index.clone(), |factor| self.on_indices("muli", index, &factor));
            sum = Some(sum.map_or(term.clone(), |sum| self.on_indices("addi", &sum, &term)));
        }
        sum.unwrap_or_else(|| self.size(start))
    }

    /// For lists that take numbers as well as values.
    pub(crate) fn mixed_sizes(&mut self, sizes: &[Size]) -> Vec<String> {
        sizes
            .iter()
            .map(|size| size.as_const().map_or_else(|| self.size(size), |known| known.to_string()))
            .collect()
    }

    pub(crate) fn size_scalar(&mut self, size: &Size) -> Scalar {
        let index = self.size(size);
        self.integer_of(&index, DType::I64)
    }
}
