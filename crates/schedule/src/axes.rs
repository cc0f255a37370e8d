//! Loop axes, and the index arithmetic over them.
//!
//! A reshape is undone by splitting an axis in two rather than by dividing, so that indices stay linear.
//! Splitting and identifying axes rewrites no expression: `resolve` applies both when asked.

use primfuse_ir::{Atom, Guards, Size, Symbol};
use rustc_hash::FxHashMap;

use crate::Target;

pub(crate) type Axis = Symbol;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Counts through its extent.
    Leaf,
    /// Takes some value below its extent, which cannot be split.
    Opaque,
    /// Stands for its extent, a size that is the same throughout a call.
    Defined,
    Split {
        major: Axis,
        minor: Axis,
    },
    Same(Axis),
}

pub(crate) struct Axes {
    pub guards: Guards,
    pub target: Target,
    /// For the program's symbols, and then for the axes.
    hints: Vec<i64>,
    axes: Vec<(Size, Kind)>,
    defined: FxHashMap<Size, Symbol>,
    recent_splits: Vec<Axis>,
}

impl Axes {
    pub fn new(guards: Guards, target: Target) -> Self {
        Self {
            hints: guards.hints().to_vec(),
            guards,
            target,
            axes: Vec::new(),
            defined: FxHashMap::default(),
            recent_splits: Vec::new(),
        }
    }

    fn push(&mut self, extent: Size, kind: Kind, hint: i64) -> Axis {
        self.axes.push((extent, kind));
        self.hints.push(hint);
        Symbol(self.hints.len() as u32 - 1)
    }

    pub fn add(&mut self, extent: Size) -> Axis {
        self.push(extent, Kind::Leaf, 0)
    }

    /// A symbol for a computed value below `limit`.
    pub fn add_opaque(&mut self, limit: Size, hint: i64) -> Symbol {
        self.push(limit, Kind::Opaque, hint)
    }

    /// Names a fixed size, so that expressions built on it stay small. Guards cannot be asked about the name.
    pub fn define(&mut self, size: Size) -> Size {
        if size.terms().iter().flat_map(|term| &term.factors).all(|atom| matches!(atom, Atom::Symbol(_))) {
            return size;
        }
        let known = self.defined.get(&size).copied();
        let symbol = known.unwrap_or_else(|| self.push(size.clone(), Kind::Defined, self.hint(&size)));
        self.defined.insert(size, symbol);
        symbol.into()
    }

    /// The named sizes, each after those that it uses.
    pub fn definitions(&self) -> Vec<(Symbol, Size)> {
        let mut definitions: Vec<_> =
            self.defined.iter().map(|(size, &symbol)| (symbol, size.clone())).collect();
        definitions.sort();
        definitions
    }

    fn varies(&self, symbol: Symbol) -> bool {
        self.kind(symbol).is_some_and(|kind| kind != Kind::Defined)
    }

    /// Whether the size uses the program's symbols alone, so that guards can be asked about it.
    pub fn is_guardable(&self, size: &Size) -> bool {
        !size.any_symbol(&mut |symbol| self.slot(symbol).is_some())
    }

    fn slot(&self, symbol: Symbol) -> Option<usize> {
        (symbol.0 as usize).checked_sub(self.guards.hints().len())
    }

    fn kind(&self, symbol: Symbol) -> Option<Kind> {
        self.slot(symbol).map(|slot| self.axes[slot].1)
    }

    fn set_kind(&mut self, axis: Axis, kind: Kind) {
        let slot = self.slot(axis).expect("an axis");
        self.axes[slot].1 = kind;
    }

    pub fn extent(&self, axis: Axis) -> &Size {
        &self.axes[self.slot(axis).expect("an axis")].0
    }

    pub fn volume<'a>(&self, axes: impl IntoIterator<Item = &'a Axis>) -> Size {
        axes.into_iter().map(|&axis| self.extent(axis)).product()
    }

    pub fn hint(&self, size: &Size) -> i64 {
        size.evaluate(&self.hints)
    }

    /// The size with each computed value at its limit. That bounds a product of tile extents.
    pub fn upper_bound(&self, size: &Size) -> Size {
        size.substitute(&|symbol| self.varies(symbol).then(|| self.extent(symbol) - 1))
    }

    /// Whether the symbol is an axis with one value, which needs no loop.
    pub fn is_single(&self, symbol: Symbol) -> bool {
        self.kind(symbol) == Some(Kind::Leaf) && *self.extent(symbol) == Size::ONE
    }

    /// Whether the size is within the limit. Only a `true` becomes a guard.
    pub fn assume_at_most(&mut self, size: &Size, limit: i64) -> bool {
        self.hint(size) <= limit && !self.guards.less(limit, size)
    }

    /// Whether the size is the same throughout a call.
    pub fn is_fixed(&self, size: &Size) -> bool {
        !size.any_symbol(&mut |symbol| self.varies(symbol))
    }

    /// The axes that `axes` now stand for, most significant first.
    pub fn leaves(&self, axes: &[Axis]) -> Vec<Axis> {
        let mut leaves = Vec::with_capacity(axes.len());
        let mut pending: Vec<Axis> = axes.iter().rev().copied().collect();
        while let Some(axis) = pending.pop() {
            match self.kind(axis) {
                Some(Kind::Split { major, minor }) => pending.extend([minor, major]),
                Some(Kind::Same(other)) => pending.push(other),
                _ => leaves.push(axis),
            }
        }
        leaves
    }

    /// The index in terms of leaves.
    pub fn resolve(&self, index: &Size) -> Size {
        let is_stale = |symbol| matches!(self.kind(symbol), Some(Kind::Split { .. } | Kind::Same(_)));
        if !index.any_symbol(&mut { is_stale }) {
            return index.clone();
        }
        index.substitute(&|symbol| {
            let digits = is_stale(symbol).then(|| self.leaves(&[symbol]))?;
            Some(digits.iter().fold(Size::ZERO, |index, &digit| index * self.extent(digit) + digit))
        })
    }

    /// Runs `attempt`, and takes back the splits that it made if it gives nothing.
    pub fn tentatively<T>(&mut self, attempt: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.recent_splits.clear();
        let outcome = attempt(self);
        while let Some(axis) = self.recent_splits.pop_if(|_| outcome.is_none()) {
            self.set_kind(axis, Kind::Leaf);
        }
        outcome
    }

    /// Makes two leaves of equal extent one axis.
    pub fn identify(&mut self, kept: Axis, other: Axis) {
        if kept != other {
            self.set_kind(other, Kind::Same(kept));
        }
    }

    /// Splits a leaf so that its less significant part has this extent, if that divides it properly.
    pub fn split(&mut self, axis: Axis, minor_extent: &Size) -> bool {
        let extent = self.extent(axis).clone();
        let (whole, part) = (self.hint(&extent), self.hint(minor_extent));
        let divides = 1 < part && part < whole && whole % part == 0;
        if self.kind(axis) != Some(Kind::Leaf)
            || !divides
            || !self.guards.equal(extent.modulo(minor_extent), 0)
        {
            return false;
        }
        let (major, minor) = (self.add(extent.floor_div(minor_extent)), self.add(minor_extent.clone()));
        self.set_kind(axis, Kind::Split { major, minor });
        self.recent_splits.push(axis);
        true
    }

    /// The axes of a resolved index with their strides, if it is linear in them.
    fn linear_terms(&self, index: &Size) -> Option<Vec<(Axis, Size)>> {
        let mut axes = Vec::new();
        index.any_symbol(&mut |symbol| {
            if self.slot(symbol).is_some() && !axes.contains(&symbol) {
                axes.push(symbol);
            }
            false
        });
        let with_stride =
            |axis| Some((axis, index.stride_along(axis).filter(|stride| self.is_fixed(stride))?));
        axes.into_iter().map(with_stride).collect()
    }

    /// The leaves, least significant first, whose mixed-radix number is `index` and counts through `extent`.
    pub fn digits(&mut self, index: &Size, extent: &Size) -> Option<Vec<Axis>> {
        let index = self.resolve(index);
        let mut terms = match index.as_symbol().filter(|&symbol| self.slot(symbol).is_some()) {
            Some(axis) => vec![(axis, Size::ONE)],
            None => self.linear_terms(&index)?,
        };
        terms.sort_by_key(|(_, stride)| self.hint(stride));
        let (mut significance, mut number) = (Size::ONE, Size::ZERO);
        for (axis, stride) in &terms {
            if self.kind(*axis) != Some(Kind::Leaf) || !self.guards.assume_equal(stride, &significance) {
                return None;
            }
            significance = significance * self.extent(*axis);
            number = number + stride * *axis;
        }
        let complete = number == index && self.guards.assume_equal(&significance, extent);
        complete.then(|| terms.into_iter().map(|(axis, _)| axis).collect())
    }

    /// The quotient and remainder of a nonnegative index.
    pub fn divide(&mut self, index: &Size, divisor: &Size) -> (Size, Size) {
        loop {
            let index = self.resolve(index);
            let (quotient, rest) = index.split_multiples(divisor);
            let Some(terms) = self.linear_terms(&rest) else {
                return (index.floor_div(divisor), index.modulo(divisor));
            };
            let split_any = terms.iter().any(|(axis, stride)| {
                let stride = if self.hint(stride) < 0 { -stride } else { stride.clone() };
                let (steps, leftover) = divisor.split_multiples(&stride);
                leftover == Size::ZERO && self.split(*axis, &steps)
            });
            if split_any {
                continue;
            }
            let (low, high) = self.range(&rest, &terms);
            let carry = low.floor_div(divisor);
            return if self.guards.assume_equal(&carry, &high.floor_div(divisor)) {
                (quotient + &carry, rest - carry * divisor)
            } else {
                (index.floor_div(divisor), index.modulo(divisor))
            };
        }
    }

    /// The least and the greatest value of a linear index.
    fn range(&mut self, index: &Size, terms: &[(Axis, Size)]) -> (Size, Size) {
        let start = index.substitute(&|symbol| self.slot(symbol).map(|_| Size::ZERO));
        let (mut low, mut high) = (start.clone(), start);
        for (axis, stride) in terms {
            let reach = (self.extent(*axis) - 1) * stride;
            if self.guards.less(stride, 0) { low = low + reach } else { high = high + reach }
        }
        (low, high)
    }

    /// The index into `from` of the element that has `index` once `from` is reshaped to `to`.
    pub fn unreshape(&mut self, index: &[Size], to: &[Size], from: &[Size]) -> Vec<Size> {
        let mut source = vec![Size::ZERO; from.len()];
        let proper =
            |shape: &[Size]| (0..shape.len()).filter(|&dim| shape[dim] != Size::ONE).collect::<Vec<_>>();
        let (mut to_dims, mut from_dims) = (proper(to), proper(from));
        // Each round takes the fewest trailing dims of both shapes that hold equally many elements.
        while !from_dims.is_empty() {
            let (mut flat, mut to_volume, mut from_volume) = (Size::ZERO, Size::ONE, Size::ONE);
            let mut taken = Vec::new();
            while taken.is_empty()
                || from_dims.is_empty()
                || !self.guards.assume_equal(&to_volume, &from_volume)
            {
                let needs_more = from_dims.is_empty() || self.hint(&to_volume) < self.hint(&from_volume);
                if let Some(dim) = to_dims.pop_if(|_| needs_more) {
                    flat = flat + &index[dim] * &to_volume;
                    to_volume = to_volume * &to[dim];
                } else if let Some(dim) = from_dims.pop() {
                    from_volume = from_volume * &from[dim];
                    taken.push(dim);
                } else {
                    break;
                }
            }
            let (&outermost, inner) = taken.split_last().expect("a round takes a dim");
            for &dim in inner {
                (flat, source[dim]) = self.divide(&flat, &from[dim]);
            }
            source[outermost] = flat;
        }
        source
    }

    /// Sorts axes from outermost to innermost, as the offsets walk memory. The first offset that moves along
    /// both of two axes orders them.
    pub fn memory_order(&self, axes: &[Axis], offsets: &[Size]) -> Vec<Axis> {
        if axes.len() < 2 {
            return axes.to_vec();
        }
        let stride =
            |offset: &Size, axis| offset.stride_along(axis).map_or(i64::MAX, |step| self.hint(&step).abs());
        let mut strides: Vec<Vec<i64>> =
            offsets.iter().map(|offset| axes.iter().map(|&axis| stride(offset, axis)).collect()).collect();
        strides.sort_by_key(|row| row.iter().filter(|&&stride| stride == 0).count());
        let mut order: Vec<usize> = Vec::with_capacity(axes.len());
        for new in 0..axes.len() {
            let mut place = order.len();
            for (position, &old) in order.iter().enumerate().rev() {
                match strides.iter().find(|row| row[new] != 0 && row[old] != 0 && row[new] != row[old]) {
                    Some(row) if row[new] > row[old] => place = position,
                    Some(_) => break,
                    None => {}
                }
            }
            order.insert(place, new);
        }
        order.into_iter().map(|position| axes[position]).collect()
    }
}
