//! `primfuse ops`: the table of operators.

use std::io::{self, Write};

use primfuse_aten::{Argument, Parameter, Signature, is_supported, operators};
use serde_json::{Value, json};

const DETAILS: &str = "\
Each line is an overload with its parameters. Overloads that share a definition share its parameters, so
some show more than PyTorch's schema has. In brackets are the forms that are derived from the overload by
rule. They are supported too, wherever PyTorch has them:

  in-place   add_ from add, and __iand__ from __and__
  out=       add.out from add.Tensor
  _copy      view_copy from view
  _foreach_  _foreach_add and _foreach_add_ from add

Under torch.compile, PyTorch splits many operators that are not listed into ones that are.
primfuse.explain shows whether a function leaves anything to PyTorch.

The exit status is 1 if a filter matches nothing.

Examples:
  primfuse ops norm pool
  primfuse ops aten._foreach_add_.List
  primfuse ops --json softmax";

/// List the operators that primfuse compiles
#[derive(clap::Args)]
#[command(after_long_help = DETAILS)]
pub struct Ops {
    /// Part of an operator's name, or the name of a derived form. Without any, all are listed
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Print a JSON array of objects with `name`, `parameters` and `derived`
    #[arg(long)]
    json: bool,
}

impl Ops {
    pub fn run(self, output: &mut impl Write) -> io::Result<()> {
        let mut entries: Vec<Entry> = operators().map(Entry::new).collect();
        entries
            .retain(|entry| self.filters.is_empty() || self.filters.iter().any(|each| entry.matches(each)));
        if self.json {
            writeln!(output, "{:#}", entries.iter().map(Entry::json).collect::<Value>())?;
        } else {
            entries.iter().try_for_each(|entry| writeln!(output, "{}", entry.line()))?;
        }
        let unmatched = self.filters.iter().filter(|each| !entries.iter().any(|entry| entry.matches(each)));
        let unmatched: Vec<String> = unmatched.map(|each| format!("{each:?}")).collect();
        if unmatched.is_empty() {
            return Ok(());
        }
        Err(io::Error::other(format!("no operator matches {}", unmatched.join(" or "))))
    }
}

struct Entry {
    signature: Signature,
    /// Each derived form, with the name that it has before the overload's.
    derived: Vec<(&'static str, String)>,
}

impl Entry {
    /// Asks the table about the names that the forms would have, so that the rules are not repeated here.
    fn new(signature: Signature) -> Self {
        let Some((packet, overload)) =
            signature.name.strip_prefix("aten.").and_then(|name| name.split_once('.'))
        else {
            return Self { signature, derived: Vec::new() };
        };
        let in_place =
            packet.strip_prefix("__").map_or(format!("{packet}_"), |symbol| format!("__i{symbol}"));
        let is_functional = packet.starts_with("__") || !packet.ends_with('_');
        let candidates = [
            ("in-place", in_place, &[overload][..]),
            ("out=", packet.to_owned(), &["out", &format!("{overload}_out")]),
            ("_copy", format!("{packet}_copy"), &[overload]),
            ("_foreach_", format!("_foreach_{packet}"), &["default", "List", "Scalar"]),
        ];
        let derived = candidates.into_iter().filter_map(|(form, packet, overloads)| {
            let exists = overloads.iter().any(|overload| is_supported(&format!("aten.{packet}.{overload}")));
            (is_functional && exists).then_some((form, packet))
        });
        Self { signature, derived: derived.collect() }
    }

    fn matches(&self, filter: &str) -> bool {
        let name = filter.trim_start_matches("torch.ops.");
        let short = name.trim_start_matches("aten.");
        let (packet, exists) = match short.split_once('.') {
            Some((packet, _)) => (packet, is_supported(&format!("aten.{short}"))),
            None => (short, true),
        };
        let is_derived = |(form, own): &(&str, String)| match *form {
            "out=" => own == packet && short.contains("out"),
            "_foreach_" => own == packet.trim_end_matches('_'),
            _ => own == packet,
        };
        self.signature.name.contains(name) || exists && self.derived.iter().any(is_derived)
    }

    fn forms(&self) -> Vec<&str> {
        self.derived.iter().map(|(form, _)| *form).collect()
    }

    fn line(&self) -> String {
        let show = |Parameter { name, default, .. }: &Parameter| match default {
            Some(default) => format!("{name}={}", as_python(default)),
            None => name.to_string(),
        };
        let parameters: Vec<String> = self.signature.parameters.iter().map(show).collect();
        let forms =
            if self.derived.is_empty() { String::new() } else { format!("  [{}]", self.forms().join(", ")) };
        format!("{}({}){forms}", self.signature.name, parameters.join(", "))
    }

    fn json(&self) -> Value {
        let parameters =
            self.signature.parameters.iter().map(|Parameter { name, default, .. }| match default {
                Some(default) => json!({ "name": name, "default": as_json(default) }),
                None => json!({ "name": name }),
            });
        json!({ "name": self.signature.name, "parameters": parameters.collect::<Value>(), "derived": self.forms() })
    }
}

fn as_python(default: &Argument) -> String {
    match default {
        Argument::None => "None".into(),
        Argument::Bool(true) => "True".into(),
        Argument::Bool(false) => "False".into(),
        Argument::Int(value) => value.to_string(),
        Argument::Float(value) => format!("{value:?}"),
        Argument::Text(text) => format!("{text:?}"),
        Argument::DType(dtype) => format!("torch.{dtype}"),
        Argument::List(list) => format!("[{}]", list.iter().map(as_python).collect::<Vec<_>>().join(", ")),
        Argument::Input(_) | Argument::Result(_) | Argument::Graph(_) => {
            unreachable!("a default is a constant")
        }
    }
}

/// What JSON has no value for is given as its text in Python.
fn as_json(default: &Argument) -> Value {
    match default {
        Argument::None => Value::Null,
        Argument::Bool(value) => json!(value),
        Argument::Int(value) => json!(value),
        Argument::Float(value) if value.is_finite() => json!(value),
        Argument::Text(text) => json!(text),
        Argument::List(list) => list.iter().map(as_json).collect(),
        other => as_python(other).into(),
    }
}
