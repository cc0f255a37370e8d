//! How a program's flat inputs and outputs nest in tuples, lists and dicts.

use std::collections::BTreeMap;
use std::fmt;

use primfuse_ir::Result;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::archive::parse;
use crate::schema::{NamedTuple, TreeSpec};

#[derive(Clone, Debug)]
pub enum Tree {
    /// The next input or output.
    Leaf,
    Node(Branch, Vec<(Key, Tree)>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Branch {
    Tuple,
    List,
    Dict,
    /// With the name of its class.
    NamedTuple(String),
    /// Any other class with named fields, such as a dataclass or a Hugging Face output.
    Record,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    Index(i64),
    Name(String),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Key::Index(index) => index.fmt(f),
            Key::Name(name) => name.fmt(f),
        }
    }
}

/// The keys in a list of strings and integers.
fn keys(list: &Value, count: usize) -> Option<Vec<Key>> {
    let key =
        |item: &Value| item.as_i64().map(Key::Index).or(item.as_str().map(|name| Key::Name(name.into())));
    list.as_array().filter(|items| items.len() == count)?.iter().map(key).collect()
}

impl Tree {
    pub(crate) fn parse(json: &str, tuples: &BTreeMap<String, NamedTuple>) -> Result<Tree> {
        let (_, spec): (IgnoredAny, TreeSpec) = parse("the structure of the arguments", json.as_bytes())?;
        Ok(Self::of(spec, tuples))
    }

    fn of(
        TreeSpec { type_name, context, children_spec }: TreeSpec,
        tuples: &BTreeMap<String, NamedTuple>,
    ) -> Tree {
        let Some(class) = type_name else { return Tree::Leaf };
        let (text, count) = (context.as_str().unwrap_or_default(), children_spec.len());
        let listed = serde_json::from_str(text)
            .unwrap_or_else(|_| context.get("dict_context").unwrap_or(&context).clone());
        // A dataclass lists its fields that have values, and then those that are None.
        let named = keys(&listed, count).or_else(|| keys(listed.get(0)?, count));
        let short = |name: &str| name.rsplit('.').next().unwrap_or(name).to_owned();
        let fields = tuples.get(text).filter(|own| own.field_names.len() == count);
        let fields = fields.map(|own| own.field_names.iter().cloned().map(Key::Name).collect());
        let (branch, keys) = match (class.as_str(), named) {
            ("collections.namedtuple", _) if fields.is_some() => (Branch::NamedTuple(short(text)), fields),
            (name, Some(keys)) if name.to_lowercase().ends_with("dict") => (Branch::Dict, Some(keys)),
            (_, Some(keys)) => (Branch::Record, Some(keys)),
            (name, None) => (if name.ends_with("list") { Branch::List } else { Branch::Tuple }, None),
        };
        let keys = keys.unwrap_or_else(|| (0..count as i64).map(Key::Index).collect());
        Tree::Node(
            branch,
            keys.into_iter().zip(children_spec.into_iter().map(|own| Self::of(own, tuples))).collect(),
        )
    }

    pub fn children(&self) -> &[(Key, Tree)] {
        if let Tree::Node(_, children) = self { children } else { &[] }
    }

    pub fn leaves(&self) -> usize {
        if let Tree::Node(_, children) = self {
            children.iter().map(|(_, own)| own.leaves()).sum()
        } else {
            1
        }
    }

    /// For each leaf, the keys that lead to it, joined by dots.
    pub fn paths(&self) -> Vec<String> {
        let Tree::Node(_, children) = self else { return vec![String::new()] };
        let below = |(key, own): &(Key, Tree)| {
            let join = |rest: String| {
                if matches!(own, Tree::Leaf) { key.to_string() } else { format!("{key}.{rest}") }
            };
            own.paths().into_iter().map(join).collect::<Vec<_>>()
        };
        children.iter().flat_map(below).collect()
    }

    /// The number of the leaf that the keys lead to. A named tuple's fields go by position too.
    pub(crate) fn find(&self, path: &[Key]) -> Option<usize> {
        let Some((key, rest)) = path.split_first() else { return matches!(self, Tree::Leaf).then_some(0) };
        let children = self.children();
        let by_position = || if let Key::Index(index) = key { usize::try_from(*index).ok() } else { None };
        let position = children.iter().position(|(own, _)| own == key).or_else(by_position)?;
        let within = children.get(position)?.1.find(rest)?;
        Some(children[..position].iter().map(|(_, own)| own.leaves()).sum::<usize>() + within)
    }
}
