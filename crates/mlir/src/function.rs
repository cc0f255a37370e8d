//! The function that is being written: its arguments, its names and its lines.

use std::borrow::Cow;
use std::fmt::{self, Write};

use primfuse_ir::{DType, Elementwise, Literal, Origin, Symbol, TensorType};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Module;
use crate::syntax::{identifier, listed, quoted, tensor_type};

/// A tensor in the text.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub(crate) name: String,
    pub(crate) ty: TensorType,
}

impl Tensor {
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    pub(crate) fn type_name(&self) -> String {
        tensor_type(&self.ty)
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// `%a, %b : tensor<..>, tensor<..>`.
pub(crate) fn typed(tensors: &[Tensor]) -> String {
    format!("{} : {}", listed(tensors), listed(tensors.iter().map(Tensor::type_name)))
}

/// `@main`, up to its `return`. It may borrow the elements of weights.
#[derive(Default)]
pub struct Function<'a> {
    module: Module<'a>,
    /// Those made of the user's text.
    names: FxHashSet<String>,
    numbered_values: usize,
    /// For each open region but the function's own, the operations of `pure` that end with it.
    regions: Vec<Vec<String>>,
    /// The names of the operations without effects that are in scope, by their text.
    pure: FxHashMap<String, String>,
    location_numbers: FxHashMap<String, usize>,
    location: Option<usize>,
    /// How many of the open regions are the bodies of `linalg` operations, or lie within one.
    pub(crate) scalar_depth: usize,
    pub(crate) symbols: FxHashMap<Symbol, String>,
}

impl<'a> Function<'a> {
    fn distinct(&mut self, wish: &str) -> String {
        let mut name = identifier(wish);
        while !self.names.insert(name.clone()) {
            name.push('_');
        }
        name
    }

    pub fn argument(&mut self, name: &str, ty: TensorType) -> Tensor {
        let tensor = Tensor { name: format!("%{}", self.distinct(name)), ty };
        self.module.arguments.push(format!("{tensor}: {} loc({})", tensor.type_name(), quoted(name)));
        tensor
    }

    /// A constant with these elements, in row-major order and little-endian.
    pub fn weight(&mut self, name: &str, ty: TensorType, elements: Cow<'a, [u8]>) -> Tensor {
        self.location = None;
        if elements.is_empty() {
            return self.empty(&ty);
        }
        // Upstream's folding of `tensor.extract` fails on a resource.
        if elements.len() == ty.dtype.bytes() {
            let bits = elements.iter().rfold(0, |higher, &byte| higher << 8 | u64::from(byte));
            return self.filled(Literal::from_bits(ty.dtype, bits), &ty.shape);
        }
        // Tools disagree on how bools lie in a resource.
        let stored = if ty.dtype == DType::Bool { DType::U8 } else { ty.dtype };
        let key = self.distinct(name);
        let tensor = Tensor { name: format!("%{key}"), ty: TensorType { dtype: stored, ..ty.clone() } };
        self.line(&format!("{tensor} = arith.constant dense_resource<{key}> : {}", tensor.type_name()));
        self.module.resources.push((key, elements));
        if stored == ty.dtype {
            tensor
        } else {
            self.map(&Elementwise::Convert(ty.dtype), &[tensor], ty.dtype)
        }
    }

    /// Returns the tensors. Each has a few words that say what it is.
    pub fn finish(mut self, results: Vec<(String, Tensor)>) -> Module<'a> {
        let tensors = Vec::from_iter(results.iter().map(|(_, tensor)| tensor.clone()));
        self.location = None;
        self.line(&if tensors.is_empty() { "return".into() } else { format!("return {}", typed(&tensors)) });
        self.module.results = results.iter().map(|(name, own)| (own.type_name(), quoted(name))).collect();
        self.module
    }

    /// The operations that follow are said to come from here.
    pub fn locate(&mut self, Origin { operator, source }: &Origin) {
        let line = source.as_deref().and_then(|source| {
            let (file, line) = source.rsplit_once(':')?;
            Some(format!("({}:{}:0)", quoted(file), line.parse::<u32>().ok()?))
        });
        let text = quoted(operator) + &line.unwrap_or_default();
        let locations = &mut self.module.locations;
        self.location = (!operator.is_empty()).then(|| {
            *self.location_numbers.entry(text).or_insert_with_key(|text| {
                locations.push(text.clone());
                locations.len() - 1
            })
        });
    }

    pub(crate) fn fresh_name(&mut self) -> String {
        self.numbered_values += 1;
        format!("%{}", self.numbered_values - 1)
    }

    pub(crate) fn fresh_tensors(&mut self, types: impl IntoIterator<Item = TensorType>) -> Vec<Tensor> {
        types.into_iter().map(|ty| Tensor { name: self.fresh_name(), ty }).collect()
    }

    /// A line that does not end an operation.
    pub(crate) fn partial_line(&mut self, text: &str) {
        let indent = 2 + 2 * self.regions.len();
        writeln!(self.module.body, "{:indent$}{text}", "").expect("a string takes all");
    }

    pub(crate) fn line(&mut self, text: &str) {
        match self.location.filter(|_| self.scalar_depth == 0) {
            Some(number) => self.partial_line(&format!("{text} loc(#loc{number})")),
            None => self.partial_line(text),
        }
    }

    /// The name of the result of an operation without effects. It is written only once.
    pub(crate) fn pure(&mut self, operation: String) -> String {
        if let Some(name) = self.pure.get(&operation) {
            return name.clone();
        }
        let name = self.fresh_name();
        self.line(&format!("{name} = {operation}"));
        self.regions.last_mut().into_iter().for_each(|region| region.push(operation.clone()));
        self.pure.insert(operation, name.clone());
        name
    }

    pub(crate) fn pure_tensor(&mut self, operation: String, ty: TensorType) -> Tensor {
        Tensor { name: self.pure(operation), ty }
    }

    /// What `fill` writes is indented, and out of scope afterwards. The caller writes the braces.
    pub(crate) fn region<T>(&mut self, fill: impl FnOnce(&mut Self) -> T) -> T {
        let location = self.location;
        self.regions.push(Vec::new());
        let result = fill(self);
        for operation in self.regions.pop().unwrap_or_default() {
            self.pure.remove(&operation);
        }
        self.location = location;
        result
    }
}
