//! Joins the model's JSON, its weights and its calling convention.

use std::collections::BTreeSet;

use primfuse_aten::{Argument, Call, MAX_RANK, let_views_copy, written_inputs};
use primfuse_ir::Result;

use crate::archive::{Archive, parse};
use crate::graph::{self, Importer};
use crate::schema::{
    self, Argument as Saved, ExportedProgram, GraphModule, InputSpec, MAJOR_VERSION, OutputSpec, SymInt,
};
use crate::{Branch, Constant, Constraint, Dim, Exported, Expression, Key, Kind, Port, Signature, Tree};
use crate::{damaged, unsupported, weights};

pub fn read(archive: &Archive) -> Result<Exported> {
    let model = archive.model_name()?;
    let file = format!("models/{model}.json");
    let json = archive.entry(&file)?;
    let parsed = parse::<ExportedProgram>(&file, &json);
    let version = match &parsed {
        Ok(program) => Ok(program.schema_version.major),
        Err(_) => parse::<schema::Versioned>(&file, &json).map(|own| own.schema_version.major),
    };
    if let Some(major) = version.ok().filter(|&major| major != MAJOR_VERSION) {
        return Err(unsupported(format!(
            "it has schema version {major}, and primfuse reads {MAJOR_VERSION}. Update primfuse, or export with PyTorch 2.9 to 2.16"
        )));
    }
    let program = parsed?;
    let GraphModule { graph: saved, signature: specs, .. } = &program.graph_module;
    if specs.input_specs.len() != saved.inputs.len() || specs.output_specs.len() != saved.outputs.len() {
        return Err(damaged("its signature does not fit its graph"));
    }

    let stored = specs.input_specs.iter().filter_map(|spec| match spec {
        InputSpec::Parameter { parameter_name } => Some(parameter_name.as_str()),
        _ => None,
    });
    let names: Vec<&str> = stored.collect();
    let (weights, numbers) = weights::read(archive, model, &names)?;
    graph::check_offsets(saved)?;
    let weight =
        |name: &str| names.iter().position(|own| *own == name).map(|found| Argument::Input(numbers[found]));
    let import = |is_copied: &dyn Fn(usize) -> bool| -> Result<_> {
        let mut importer = Importer::default();
        let inputs =
            declare_inputs(&mut importer, &program.graph_module, &numbers, weights.len(), is_copied)?;
        importer.nodes(&saved.nodes)?;
        let outputs = give_outputs(&mut importer, &program.graph_module, weight)?;
        Ok((importer.graph, inputs, outputs))
    };
    let (mut graph, mut inputs, mut outputs) = import(&|_| false)?;
    let written = written_inputs(&graph);
    // Exporting drops a `contiguous()` that did nothing to the example, and `as_strided` may depend on that.
    if graph.calls.iter().any(|call| call.operator.starts_with("aten.as_strided")) {
        (graph, inputs, outputs) = import(&|input| !written.contains(&input))?;
    }
    // A caller's input may have other strides than the example had.
    let_views_copy(&mut graph);
    graph.default_dtype = graph::default_dtype(saved);
    json.evict(0..json.len());
    let signature = signature(&program, inputs, outputs)?;
    let given = (specs.input_specs.iter().zip(&saved.inputs))
        .filter(|(spec, _)| matches!(spec, InputSpec::UserInput(_) | InputSpec::ConstantInput { .. }))
        .map(|(_, input)| input.name());
    let is_strided = |name| saved.tensor_values.get(name).is_some_and(|example| !is_contiguous(example));
    let strided_examples =
        (0..).zip(given).filter(|own| own.1.is_some_and(is_strided)).map(|own| own.0).collect();
    Ok(Exported {
        graph,
        written,
        strided_examples,
        weights,
        signature,
        torch_version: program.torch_version,
    })
}

/// Gives the kinds of the caller's inputs. `numbers` are those of the weights, in the order of the graph's inputs.
/// An input that `is_copied` is made contiguous if its example was.
fn declare_inputs<'a>(
    importer: &mut Importer<'a>,
    GraphModule { graph: saved, signature: specs, .. }: &'a GraphModule,
    numbers: &[usize],
    weights: usize,
    is_copied: &dyn Fn(usize) -> bool,
) -> Result<Vec<Kind>> {
    let (mut kinds, mut stored, mut given) = (Vec::new(), numbers.iter().copied(), weights..);
    for (spec, input) in specs.input_specs.iter().zip(&saved.inputs) {
        let number = match spec {
            InputSpec::Parameter { .. } => stored.next(),
            InputSpec::UserInput(_) | InputSpec::ConstantInput { .. } => {
                kinds.push(kind(
                    if let InputSpec::ConstantInput { value } = spec { value } else { input },
                    saved,
                )?);
                match kinds.last() {
                    Some(Kind::Constant(_)) => None,
                    Some(Kind::Computed) => return Err(damaged("an input is not described")),
                    _ => given.next(),
                }
            }
            InputSpec::CustomObj(_) => {
                return Err(unsupported(
                    "it holds a custom object or an operator with side effects. Export without them",
                ));
            }
        };
        if let Some((name, number)) = input.name().zip(number) {
            let mut value = Argument::Input(number);
            if number >= weights
                && is_copied(number)
                && saved.tensor_values.get(name).is_some_and(is_contiguous)
            {
                value = importer.graph.push(Call::new("aten.contiguous.default", [value]));
            }
            importer.define(name, value);
        }
    }
    Ok(kinds)
}

fn is_contiguous(example: &schema::TensorMeta) -> bool {
    let mut dims = example.sizes.iter().zip(&example.strides).rev();
    let after = |inner: i64, (size, stride): (&SymInt, &SymInt)| {
        let size = size.example()?;
        (size == 1 || stride.example()? == inner).then_some(inner.saturating_mul(size))
    };
    example.sizes.iter().any(|size| size.example() == Some(0)) || dims.try_fold(1, after).is_some()
}

/// Gives the kinds of the caller's outputs. A functional graph also returns the new contents of what it changes.
fn give_outputs(
    importer: &mut Importer,
    GraphModule { graph: saved, signature: specs, .. }: &GraphModule,
    weight: impl Fn(&str) -> Option<Argument>,
) -> Result<Vec<Kind>> {
    let (mut kinds, mut writes) = (Vec::new(), Vec::new());
    for (spec, output) in specs.output_specs.iter().zip(&saved.outputs) {
        let (kind, mut value) = (kind(output, saved)?, importer.argument(output)?);
        if let Kind::Tensor { .. } = kind {
            // The copy costs nothing if the value has to be computed anyway.
            let named = vec![("memory_format".into(), "contiguous_format".into())];
            value = importer.graph.push(Call { named, ..Call::new("aten.clone.default", [value]) });
        }
        let target = match spec {
            OutputSpec::UserOutput(_) => {
                importer.graph.outputs.extend((!matches!(kind, Kind::Constant(_))).then_some(value));
                kinds.push(kind);
                continue;
            }
            OutputSpec::BufferMutation { buffer_name } => {
                weight(buffer_name).ok_or_else(|| damaged(format!("there is no buffer {buffer_name}")))?
            }
            OutputSpec::UserInputMutation { user_input_name } => importer.named(user_input_name)?,
            OutputSpec::LossOutput(_) => {
                return Err(unsupported("it has a backward pass. Export the forward pass alone"));
            }
        };
        writes.push(Call::new("aten.copy_.default", [target, value]));
    }
    importer.graph.calls.extend(writes);
    Ok(kinds)
}

fn kind(argument: &Saved, saved: &schema::Graph) -> Result<Kind> {
    let dim = |size: &SymInt| match size {
        SymInt::AsInt(size) => Dim::from(*size),
        // An output's size is only shown, so it need not be understood.
        SymInt::AsExpr { expr_str, .. } => Dim {
            size: Expression::parse(expr_str, &|_| None).unwrap_or(Expression::Apply("?", Vec::new())),
            example: size.example(),
        },
    };
    Ok(match argument {
        Saved::AsTensor(own) => {
            let meta = saved.tensor_values.get(&own.name).filter(|meta| meta.sizes.len() <= MAX_RANK);
            let meta = meta.ok_or_else(|| damaged(format!("the tensor {} is not described", own.name)))?;
            if meta.layout != schema::STRIDED {
                return Err(unsupported("it takes or gives a sparse tensor, which primfuse does not have"));
            }
            Kind::Tensor { dtype: meta.dtype.dtype()?, shape: meta.sizes.iter().map(dim).collect() }
        }
        Saved::AsSymInt(inner) => return kind(inner, saved),
        Saved::AsName(name) => {
            saved.sym_int_values.get(name).map_or(Kind::Computed, |size| Kind::Int(dim(size)))
        }
        Saved::AsNone(_) => Kind::Constant(Constant::None),
        Saved::AsBool(value) => Kind::Constant(Constant::Bool(*value)),
        Saved::AsInt(value) => Kind::Constant(Constant::Int(*value)),
        Saved::AsFloat(value) => Kind::Constant(Constant::Float((*value).into())),
        Saved::AsString(text) => Kind::Constant(Constant::Text(text.clone())),
        _ => {
            return Err(unsupported("an input or output is neither a tensor nor a number, a string or None"));
        }
    })
}

fn signature(program: &ExportedProgram, inputs: Vec<Kind>, outputs: Vec<Kind>) -> Result<Signature> {
    let module = &program.graph_module;
    let call = module.module_call_graph.first().and_then(|root| root.signature.as_ref());
    let call = call.ok_or_else(|| damaged("the signature of forward is missing"))?;
    let [given, results] =
        [&call.in_spec, &call.out_spec].map(|json| Tree::parse(json, &module.treespec_namedtuple_fields));
    let (given, results) = (given?, results?);
    let [(_, positional), (_, named)] = given.children() else {
        return Err(damaged("the arguments have no structure"));
    };
    let names = call.forward_arg_names.as_deref().unwrap_or_default();
    let name =
        |number: usize| Key::Name(names.get(number).cloned().unwrap_or_else(|| format!("arg{number}")));
    let (positional, named) = (positional.children(), named.children());
    let leading = positional.iter().enumerate().map(|(number, (_, own))| (name(number), own.clone()));
    let arguments = Tree::Node(Branch::Dict, leading.chain(named.iter().cloned()).collect());
    if arguments.leaves() != inputs.len() || results.leaves() != outputs.len() {
        return Err(damaged("the structure of its arguments does not fit its graph"));
    }

    let is_keyed = matches!(results.children().first(), Some((Key::Name(_), _)));
    let output_name =
        |path: String| if is_keyed { path } else { format!("output.{path}").trim_end_matches('.').into() };
    let ports = |names: Vec<String>, kinds: Vec<Kind>| {
        distinct(names).zip(kinds).map(|(name, kind)| Port { name, kind }).collect()
    };
    Ok(Signature {
        constraints: constraints(program, &arguments, inputs.len())?,
        inputs: ports(arguments.paths(), inputs),
        outputs: ports(results.paths().into_iter().map(output_name).collect(), outputs),
        arguments,
        positional: positional.len() + usize::from(named.len() == 1),
        results,
    })
}

/// Keys with dots can give two leaves one path. The later get underscores.
fn distinct(names: Vec<String>) -> impl Iterator<Item = String> {
    let mut taken = BTreeSet::new();
    names.into_iter().map(move |mut name| {
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        name
    })
}

fn constraints(program: &ExportedProgram, arguments: &Tree, inputs: usize) -> Result<Vec<Constraint>> {
    // A guard names an input as the tracer knew it: also as one of `*args` or `**kwargs`, or by its flat position.
    let find = |path: &[Key]| match path {
        [Key::Name(flat), Key::Index(number)] if flat == "flat_args" => {
            usize::try_from(*number).ok().filter(|&own| own < inputs)
        }
        [first, second, rest @ ..] => arguments
            .find(path)
            .or_else(|| arguments.find(&[&[Key::Name(format!("{first}_{second}"))], rest].concat()))
            .or_else(|| arguments.find(&path[1..])),
        _ => arguments.find(path),
    };
    let mut constraints = Vec::new();
    for (size, range) in &program.range_constraints {
        // As in PyTorch, a minimum of 2 only says that sizes 0 and 1 were not traced.
        let bounds = [(">=", range.min_val.filter(|&least| least > 2.0)), ("<=", range.max_val)];
        for (relation, bound) in bounds.into_iter().filter_map(|(relation, bound)| Some((relation, bound?))) {
            let holds =
                Expression::Apply(relation, vec![Expression::parse(size, &find)?, Expression::Number(bound)]);
            constraints.push(Constraint { text: format!("{size} {relation} {bound}"), holds });
        }
    }
    for text in &program.guards_code {
        constraints.push(Constraint { text: text.clone(), holds: Expression::parse(text, &find)? });
    }
    Ok(constraints)
}
