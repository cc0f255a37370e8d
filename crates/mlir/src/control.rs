//! `scf`'s branches and loops, over scalars or tensors.

use primfuse_ir::Size;

use crate::function::typed;
use crate::syntax::listed;
use crate::{Function, Tensor};

/// Writes the region with this number, given the names of its parameters, and gives the names of its results.
pub(crate) type Regions<'r, 'a> = &'r mut dyn FnMut(&mut Function<'a>, usize, Vec<String>) -> Vec<String>;

/// `%a, %b : f32, f32`, with a space before it, or nothing.
fn passed(names: &[String], types: &[String]) -> String {
    if names.is_empty() { String::new() } else { format!(" {} : {}", listed(names), listed(types)) }
}

fn assigned(names: &[String]) -> String {
    if names.is_empty() { String::new() } else { format!("{} = ", listed(names)) }
}

fn bindings(names: &[impl std::fmt::Display], values: &[impl std::fmt::Display]) -> String {
    listed(names.iter().zip(values).map(|(name, value)| format!("{name} = {value}")))
}

impl<'a> Function<'a> {
    fn fresh_names(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|_| self.fresh_name()).collect()
    }

    fn yielding(&mut self, types: &[String], fill: impl FnOnce(&mut Self) -> Vec<String>) {
        self.region(|this| {
            let results = fill(this);
            this.partial_line(&format!("scf.yield{}", passed(&results, types)));
        });
    }

    pub(crate) fn branch(&mut self, condition: &str, types: &[String], fill: Regions<'_, 'a>) -> Vec<String> {
        let results = self.fresh_names(types.len());
        self.partial_line(&format!("{}scf.if {condition} -> ({}) {{", assigned(&results), listed(types)));
        self.yielding(types, |this| fill(this, 0, Vec::new()));
        self.partial_line("} else {");
        self.yielding(types, |this| fill(this, 1, Vec::new()));
        self.line("}");
        results
    }

    /// The first region gives an `i1`.
    pub(crate) fn repeat_while(
        &mut self,
        first: &[String],
        types: &[String],
        fill: Regions<'_, 'a>,
    ) -> Vec<String> {
        let [results, tested, stepped] = [(); 3].map(|()| self.fresh_names(types.len()));
        let (starts, all) = (bindings(&tested, first), listed(types));
        self.partial_line(&format!("{}scf.while ({starts}) : ({all}) -> ({all}) {{", assigned(&results)));
        self.region(|this| {
            let goes_on = fill(this, 0, tested.clone());
            this.partial_line(&format!("scf.condition({}){}", goes_on[0], passed(&tested, types)));
        });
        self.partial_line("} do {");
        let parameters = stepped.iter().zip(types).map(|(name, ty)| format!("{name}: {ty}"));
        self.partial_line(&format!("^bb0({}):", listed(parameters)));
        self.yielding(types, |this| fill(this, 1, stepped));
        self.line("}");
        results
    }

    /// Takes the state through `step` for each index below the extent.
    pub(crate) fn count(
        &mut self,
        extent: &Size,
        first: Vec<Tensor>,
        mut step: impl FnMut(&mut Self, String, Vec<Tensor>) -> Vec<Tensor>,
    ) -> Vec<Tensor> {
        let zero = self.size(&Size::ZERO);
        if *extent == Size::ONE {
            return step(self, zero, first);
        }
        let (end, one) = (self.size(extent), self.size(&Size::ONE));
        let [results, state] = [(); 2].map(|()| self.fresh_tensors(first.iter().map(|own| own.ty.clone())));
        let (index, types) = (self.fresh_name(), listed(first.iter().map(Tensor::type_name)));
        self.partial_line(&format!(
            "{} = scf.for {index} = {zero} to {end} step {one} iter_args({}) -> ({types}) {{",
            listed(&results),
            bindings(&state, &first)
        ));
        self.region(|this| {
            let next = step(this, index, state);
            this.partial_line(&format!("scf.yield {}", typed(&next)));
        });
        self.line("}");
        results
    }
}
