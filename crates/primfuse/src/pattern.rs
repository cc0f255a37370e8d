//! Generalises the metadata of one call to symbolic sizes, and matches later calls against them.

use primfuse_aten::Input;
use primfuse_ir::{Guards, Size};

use crate::arguments::{Field, fields};

/// What may change between calls in one argument. All else is compiled in, and a change makes another plan.
#[derive(Clone, Debug, Default)]
pub struct Dynamic {
    /// The value of an integer.
    pub value: bool,
    /// The dims of a tensor whose sizes change.
    pub sizes: Vec<usize>,
    /// The dims of a tensor whose strides change. Those that follow from the sizes need not be listed.
    pub strides: Vec<usize>,
}

/// A key in terms of symbols, each of which is at least 2.
#[derive(Debug)]
pub(crate) struct Pattern {
    words: Vec<Size>,
    /// For each symbol, the word whose magnitude it is.
    sources: Vec<usize>,
}

impl Pattern {
    /// The pattern that `key` is an example of, and its symbols.
    pub fn generalize(key: &[i64], dynamic: &[Dynamic]) -> (Pattern, Guards) {
        let pattern = Pattern { words: key.iter().map(|&word| word.into()).collect(), sources: Vec::new() };
        let mut builder = Builder { key, pattern, guards: Guards::default() };
        let (fixed, kept) = (Dynamic::default(), Dynamic { sizes: vec![0], ..Dynamic::default() });
        let mut is_measured = false;
        for (number, field) in fields(key).enumerate() {
            is_measured |= matches!(field, Field::Measured(..));
            let dynamic = if is_measured { &kept } else { dynamic.get(number).unwrap_or(&fixed) };
            match field {
                Field::Measured(_, word) => builder.vary(word),
                Field::Int(word) if dynamic.value => builder.vary(word),
                Field::Tensor { shape, strides, .. } => builder.tensor(shape.start, strides.start, dynamic),
                _ => {}
            }
        }
        (builder.pattern, builder.guards)
    }

    /// The inputs of the graph, given a key that matches.
    pub fn inputs(&self, key: &[i64]) -> Vec<Input> {
        let input = |field| match field {
            Field::Tensor { dtype, shape, strides } => Input::Tensor {
                dtype,
                shape: self.words[shape].to_vec(),
                strides: self.words[strides].to_vec(),
            },
            Field::Int(word) => Input::Int(self.words[word].clone()),
            Field::Measured(site, word) => Input::Measured(site, self.words[word].clone()),
            Field::Float => Input::Float,
            Field::Bool => Input::Bool,
        };
        fields(key).map(input).collect()
    }

    /// The values of the symbols for which the pattern is `key`.
    pub fn bind(&self, key: &[i64]) -> Option<Vec<i64>> {
        if key.len() != self.words.len() {
            return None;
        }
        let symbols = self.sources.iter().map(|&word| symbol_value(key[word])).collect::<Option<Vec<_>>>()?;
        self.words.iter().zip(key).all(|(size, &word)| size.evaluate(&symbols) == word).then_some(symbols)
    }
}

/// 0 and 1 are compiled in, because they change what operators do.
fn symbol_value(word: i64) -> Option<i64> {
    word.checked_abs().filter(|&magnitude| magnitude > 1)
}

struct Builder<'a> {
    key: &'a [i64],
    pattern: Pattern,
    guards: Guards,
}

impl Builder<'_> {
    /// Makes the word a symbol, which it shares with all other varying words of the same magnitude.
    fn vary(&mut self, word: usize) {
        let Some(value) = symbol_value(self.key[word]) else { return };
        let earlier = self.pattern.sources.iter().find(|&&source| self.key[source].abs() == value);
        let symbol = match earlier {
            Some(&source) => &self.pattern.words[source] * self.key[source].signum(),
            None => {
                self.pattern.sources.push(word);
                self.guards.new_symbol(value).into()
            }
        };
        self.pattern.words[word] = symbol * self.key[word].signum();
    }

    /// The tensor's sizes start at the word `sizes`, and its strides follow at the word `strides`.
    fn tensor(&mut self, sizes: usize, strides: usize, dynamic: &Dynamic) {
        let mut dims: Vec<usize> = (0..strides - sizes).collect();
        for dim in dims.iter().filter(|dim| dynamic.sizes.contains(dim)) {
            self.vary(sizes + dim);
        }
        // From the innermost dim outwards, a stride that steps over a whole inner dim is that product.
        dims.sort_by_key(|dim| (self.key[strides + dim], self.key[sizes + dim]));
        let mut extents: Vec<Size> = Vec::new();
        for dim in dims {
            let word = strides + dim;
            match extents.iter().rfind(|extent| self.guards.hint(extent) == self.key[word]) {
                Some(extent) => self.pattern.words[word] = extent.clone(),
                None if dynamic.strides.contains(&dim) => self.vary(word),
                None => {}
            }
            extents.push(&self.pattern.words[word] * &self.pattern.words[sizes + dim]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::host::Arguments;

    fn key(integer: i64, shape: &[i64], strides: &[i64]) -> Vec<i64> {
        let mut arguments = Arguments::default();
        arguments.int(integer);
        arguments.tensor(DType::F32, shape, strides, std::ptr::null_mut());
        arguments.key
    }

    fn generalize(key: &[i64]) -> (Pattern, String) {
        let all = Dynamic { value: true, sizes: vec![0, 1, 2], strides: vec![0, 1, 2] };
        let (pattern, _) = Pattern::generalize(key, &[all.clone(), all]);
        let [Input::Int(integer), Input::Tensor { shape, strides, .. }] = &pattern.inputs(key)[..] else {
            panic!("the key holds an integer and a tensor");
        };
        let text = format!("{integer} {shape:?} {strides:?}");
        (pattern, text)
    }

    #[test]
    fn dense_strides_are_products_of_sizes() {
        assert_eq!(generalize(&key(5, &[3, 5, 7], &[35, 7, 1])).1, "s0 [s1, s0, s2] [s0*s2, s2, 1]");
        assert_eq!(generalize(&key(1, &[3, 1, 7], &[1, 3, 3])).1, "1 [s0, 1, s1] [1, s0, s0]");
    }

    #[test]
    fn other_strides_are_their_own_symbols() {
        assert_eq!(generalize(&key(-3, &[3, 5, 7], &[0, 9, 1])).1, "-s0 [s0, s1, s2] [0, s3, 1]");
    }

    #[test]
    fn a_key_matches_only_if_all_that_was_assumed_holds() {
        let (pattern, _) = generalize(&key(5, &[3, 5], &[5, 1]));
        assert_eq!(pattern.bind(&key(9, &[4, 9], &[9, 1])), Some(vec![9, 4]));
        assert_eq!(pattern.bind(&key(8, &[4, 9], &[9, 1])), None);
        assert_eq!(pattern.bind(&key(-9, &[4, 9], &[9, 1])), None);
        assert_eq!(pattern.bind(&key(9, &[1, 9], &[9, 1])), None);
        assert_eq!(pattern.bind(&key(9, &[4, 9], &[10, 1])), None);
        assert_eq!(pattern.bind(&key(9, &[9], &[1])), None);
    }
}
