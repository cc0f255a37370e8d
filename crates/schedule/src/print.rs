//! The loop IR as text.

use std::fmt::{self, Display, Formatter};

use primfuse_ir::Elementwise;

use crate::{
    Address, BufferId, Combine, Expr, Kernel, Nest, NestKind, Operand, Place, Plan, Routine, RoutineKind,
    Sink, Statement, Step,
};

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.definitions.iter().try_for_each(|(symbol, size)| writeln!(f, "{symbol} = {size}"))?;
        for (number, step) in self.steps.iter().enumerate() {
            match step {
                Step::Kernel(kernel) => self.write_kernel(f, number, kernel)?,
                Step::Routine(routine) => self.write_routine(f, number, routine)?,
            }
        }
        Ok(())
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.result == 0 {
            write!(f, "%{}", self.expr)
        } else {
            write!(f, "%{}.{}", self.expr, self.result)
        }
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn line(f: &mut Formatter<'_>, depth: usize, text: impl Display) -> fmt::Result {
    writeln!(f, "{}{text}", "  ".repeat(depth))
}

impl Plan {
    fn buffer(&self, buffer: BufferId) -> String {
        match self.buffers[buffer.0].place {
            Place::Input(number) => format!("input{number}"),
            Place::Result(number) => format!("result{number}"),
            Place::Temporary => format!("temporary{}", buffer.0),
            Place::Scratch => format!("scratch{}", buffer.0),
        }
    }

    fn element(&self, Address { buffer, offset }: &Address) -> String {
        format!("{}[{offset}]", self.buffer(*buffer))
    }

    fn write_kernel(&self, f: &mut Formatter<'_>, number: usize, kernel: &Kernel) -> fmt::Result {
        let mut operators: Vec<&str> = kernel.origins.iter().map(|origin| origin.operator.as_str()).collect();
        operators.dedup();
        operators.retain(|operator| !operator.is_empty());
        writeln!(f, "kernel {number} [{}]", operators.join(", "))?;
        writeln!(f, "  parallel {} < {}", kernel.task, kernel.tasks)?;
        self.write_statements(f, &kernel.body, 2)
    }

    fn write_routine(&self, f: &mut Formatter<'_>, number: usize, routine: &Routine) -> fmt::Result {
        writeln!(f, "routine {number} [{}]", routine.origin.operator)?;
        let [reads, writes] =
            [&routine.reads, &routine.writes].map(|own| list(own.iter().map(|&id| self.buffer(id))));
        let headings = match &routine.kind {
            RoutineKind::Sort { rows, length, start, count } => {
                return writeln!(
                    f,
                    "  {writes} = sort({reads}), {rows} rows of {length}, {count} from {start}"
                );
            }
            RoutineKind::If(_) => ["if", "else"],
            RoutineKind::While(_) => ["while", "do"],
        };
        writeln!(f, "  {writes} from {reads}")?;
        headings.iter().zip(routine.plans()).try_for_each(|(heading, plan)| {
            line(f, 1, heading)?;
            plan.to_string().lines().try_for_each(|text| line(f, 2, text))
        })
    }

    fn write_statements(&self, f: &mut Formatter<'_>, statements: &[Statement], depth: usize) -> fmt::Result {
        statements.iter().try_for_each(|statement| match statement {
            Statement::Let(symbol, size) => line(f, depth, format_args!("{symbol} = {size}")),
            Statement::Loop(own, body) => {
                line(f, depth, format_args!("for {} < {}", own.counter, own.extent))?;
                self.write_statements(f, body, depth + 1)
            }
            Statement::Nest(nest) => self.write_nest(f, nest, depth),
        })
    }

    fn write_nest(&self, f: &mut Formatter<'_>, nest: &Nest, depth: usize) -> fmt::Result {
        let fold = if nest.kind == NestKind::Ordered { "in order" } else { "fold" };
        let loops =
            nest.kept.iter().map(|own| ("for", own)).chain(nest.reduced.iter().map(|own| (fold, own)));
        let header = list(loops.map(|(word, own)| {
            let manner = match (nest.kind, nest.jams.iter().find(|jam| jam.counter == own.counter)) {
                (_, Some(jam)) => format!("{} at once ", jam.copies),
                _ if nest.vector != Some(own.counter) => String::new(),
                (NestKind::Contraction { vectors: vectors @ 2.., .. }, _) => format!("{vectors} vectors "),
                _ => "vector ".into(),
            };
            format!("{word} {manner}{} < {}", own.counter, own.extent)
        }));
        let reuse =
            nest.reuse_key.as_ref().map(|key| format!("unless {key} is unchanged, ")).unwrap_or_default();
        line(f, depth, reuse + if header.is_empty() { "once" } else { &header })?;
        for (number, expr) in nest.body.exprs.iter().enumerate() {
            let text = match expr {
                Expr::Constant(literal) => format!("%{number} = {literal:?}"),
                Expr::Index(size, dtype) => format!("%{number} = {size}: {dtype}"),
                Expr::Load(from) => format!("%{number} = {}", self.element(from)),
                Expr::Apply(op, operands) => format!("%{number} = {}({})", name(op), list(operands)),
                Expr::Prefetch(at) => format!("prefetch {}", self.element(at)),
                Expr::Bind(symbol, value) => format!("{symbol} = {value}"),
            };
            line(f, depth + 1, text)?;
        }
        nest.body.sinks.iter().try_for_each(|sink| {
            let text = match sink {
                Sink::Store(to, value) => format!("{} = {value}", self.element(to)),
                Sink::Check(condition, error) => format!("check {condition}, {:?}", error.message),
                Sink::Reduce(reduction) => format!(
                    "{} {} {}({})",
                    list(reduction.outputs.iter().map(|to| self.element(to))),
                    if reduction.accumulate { "+=" } else { "=" },
                    match reduction.combine {
                        Combine::FloatSum => "sum",
                        Combine::Products => "dot",
                        Combine::Function(_) => "reduce",
                    },
                    list(&reduction.inputs),
                ),
            };
            line(f, depth + 1, text)
        })
    }
}

fn name(op: &Elementwise) -> String {
    let name = match op {
        Elementwise::Unary(op) => format!("{op:?}"),
        Elementwise::Binary(op) => format!("{op:?}"),
        Elementwise::Compare(op) => format!("{op:?}"),
        Elementwise::Convert(dtype) => dtype.to_string(),
        Elementwise::Bitcast(dtype) => format!("bitcast_{dtype}"),
        Elementwise::Lookup(_) => "lookup".into(),
        Elementwise::Formula(formula) => formula.name().into(),
        Elementwise::Fma | Elementwise::Select | Elementwise::Philox => format!("{op:?}"),
    };
    name.to_lowercase()
}
