//! Turns the file's nodes, which name their values, into ATen calls.

use std::sync::Arc;

use primfuse_aten::{Argument, Call, Graph};
use primfuse_ir::{DType, Result};
use rustc_hash::FxHashMap;
use serde_json::value::RawValue;

use crate::schema::{self, Argument as Saved, Float, Named, Node, POSITIONAL, STRIDED};
use crate::{damaged, unsupported};

#[derive(Default)]
pub struct Importer<'a> {
    pub graph: Graph,
    values: FxHashMap<&'a str, Argument>,
    /// By stack trace.
    sources: FxHashMap<&'a str, Option<String>>,
}

impl<'a> Importer<'a> {
    pub fn define(&mut self, name: &'a str, value: Argument) {
        self.values.insert(name, value);
    }

    pub fn named(&self, name: &str) -> Result<Argument> {
        self.values.get(name).cloned().ok_or_else(|| damaged(format!("nothing defines the value {name}")))
    }

    pub fn nodes(&mut self, nodes: &'a [Node]) -> Result<()> {
        for node in nodes {
            let mut call = Call::new(&operator(&node.target), []);
            call.source = node.metadata.stack_trace.and_then(|trace| self.source(trace));
            for input in &node.inputs {
                let argument = self.argument(&input.arg)?;
                if input.kind == Some(POSITIONAL) || input.name.is_empty() {
                    call.positional.push(argument);
                } else {
                    call.named.push((input.name.clone(), argument));
                }
            }
            let result = self.graph.push(call);
            match &node.outputs[..] {
                [only] if !node.target.contains("higher_order") => self.bind(only, result),
                // An inner graph always gives a list, even of the one tensor that Python would return alone.
                outputs => self.bind_each(outputs.iter(), &result, Self::bind),
            }
        }
        Ok(())
    }

    fn bind(&mut self, output: &'a Saved, value: Argument) {
        match (output, output.name()) {
            (_, Some(name)) => self.define(name, value),
            (Saved::AsTensors(names), _) => {
                self.bind_each(names.iter(), &value, |this, own, item| this.define(&own.name, item));
            }
            (Saved::AsSymInts(items), _) => self.bind_each(items.iter(), &value, Self::bind),
            _ => {}
        }
    }

    fn bind_each<T>(
        &mut self,
        outputs: impl Iterator<Item = T>,
        list: &Argument,
        bind: fn(&mut Self, T, Argument),
    ) {
        for (output, number) in outputs.zip(0..) {
            let item = self.graph.push(Call::new("operator.getitem", [list.clone(), Argument::Int(number)]));
            bind(self, output, item);
        }
    }

    pub fn argument(&self, saved: &Saved) -> Result<Argument> {
        fn list<T>(items: &[T], each: impl Fn(&T) -> Result<Argument>) -> Result<Argument> {
            items.iter().map(each).collect::<Result<_>>().map(Argument::List)
        }
        let tensors = |names: &Vec<Named>| list(names, |own| self.named(&own.name));
        let floats = |values: &Vec<Float>| list(values, |&own| Ok(Argument::Float(own.into())));
        Ok(match saved {
            Saved::AsNone(_) => Argument::None,
            Saved::AsName(name) | Saved::AsTensor(Named { name }) => self.named(name)?,
            Saved::AsTensors(names) => tensors(names)?,
            Saved::AsNestedTensors(lists) => list(lists, tensors)?,
            Saved::AsInt(value) => Argument::Int(*value),
            Saved::AsInts(values) => values[..].into(),
            Saved::AsIntLists(lists) => list(lists, |own| Ok(own[..].into()))?,
            Saved::AsFloat(value) => Argument::Float((*value).into()),
            Saved::AsFloats(values) => floats(values)?,
            Saved::AsFloatLists(lists) => list(lists, floats)?,
            Saved::AsBool(value) => Argument::Bool(*value),
            Saved::AsBools(values) => values[..].into(),
            Saved::AsString(text) => Argument::Text(text.clone()),
            Saved::AsStrings(texts) => list(texts, |text| Ok(text.as_str().into()))?,
            Saved::AsSymInt(inner) => self.argument(inner)?,
            Saved::AsSymInts(items) => list(items, |item| self.argument(item))?,
            Saved::AsScalarType(number) => number.dtype()?.into(),
            Saved::AsMemoryFormat(number) => {
                let names =
                    ["unknown", "contiguous_format", "channels_last", "channels_last_3d", "preserve_format"];
                (*names.get(usize::from(*number)).unwrap_or(&names[0])).into()
            }
            Saved::AsLayout(number) => (if *number == STRIDED { "strided" } else { "sparse" }).into(),
            // A program that was exported on another device runs here all the same.
            Saved::AsDevice(_) => "cpu".into(),
            Saved::AsGraph(inner) => Argument::Graph(Arc::new(Importer::inner(&inner.graph)?)),
            Saved::AsComplex(_) => {
                return Err(unsupported(
                    "it passes a complex number or a custom object, which primfuse does not have",
                ));
            }
        })
    }

    fn inner(saved: &schema::Graph) -> Result<Graph> {
        let mut importer = Importer::default();
        for (number, input) in saved.inputs.iter().enumerate() {
            importer.bind(input, Argument::Input(number));
        }
        importer.nodes(&saved.nodes)?;
        let outputs = saved.outputs.iter().map(|output| importer.argument(output)).collect::<Result<_>>()?;
        Ok(Graph { outputs, ..importer.graph })
    }

    /// The innermost line outside PyTorch.
    fn source(&mut self, trace: &'a RawValue) -> Option<String> {
        let line = || {
            let text: String = serde_json::from_str(trace.get()).ok()?;
            let mut frames = text
                .lines()
                .filter_map(|line| line.trim_start().strip_prefix("File \"")?.split_once("\", line "));
            let (file, rest) =
                frames.rfind(|(file, _)| !file.contains("/torch/") && !file.contains("\\torch\\"))?;
            Some(format!("{file}:{}", rest.split(',').next()?))
        };
        self.sources.entry(trace.get()).or_insert_with(line).clone()
    }
}

fn operator(target: &str) -> String {
    match target {
        "torch.sym_sqrt" => "torch._sym_sqrt",
        _ => target.strip_prefix("torch.ops.").or(target.strip_prefix('_')).unwrap_or(target),
    }
    .into()
}

/// What `torch.get_default_dtype()` was. It shows in a call that makes floats without being given any, or a dtype.
pub fn default_dtype(saved: &schema::Graph) -> DType {
    let float =
        |name: &str| saved.tensor_values.get(name)?.dtype.dtype().ok().filter(|dtype| dtype.is_float());
    let tells = |argument: &Saved| match argument {
        Saved::AsScalarType(_) | Saved::AsTensors(_) | Saved::AsGraph(_) => true,
        other => other.name().and_then(float).is_some(),
    };
    let untold = saved.nodes.iter().filter(|node| !node.inputs.iter().any(|input| tells(&input.arg)));
    // These have dtypes of their own.
    let mut usual =
        untold.filter(|node| !["float_power", "bincount"].iter().any(|name| node.target.contains(name)));
    usual.find_map(|node| float(node.outputs.first()?.name()?)).unwrap_or(DType::F32)
}

/// An explicit storage offset is taken to count from an input's first element, as it did unless the example was a slice.
pub fn check_offsets(saved: &schema::Graph) -> Result<()> {
    let is_offset = |input: &schema::NamedArgument| {
        input.name == "storage_offset" && !matches!(input.arg, Saved::AsNone(_))
    };
    let is_slice = |input: &Saved| {
        let meta = input.name().and_then(|name| saved.tensor_values.get(name));
        meta.is_some_and(|meta| !matches!(meta.storage_offset, schema::SymInt::AsInt(0)))
    };
    if saved.inputs.iter().any(is_slice) && saved.nodes.iter().flat_map(|node| &node.inputs).any(is_offset) {
        return Err(unsupported(
            "as_strided counts from the start of a storage that an input is only part of. Export with a clone of it",
        ));
    }
    Ok(())
}
