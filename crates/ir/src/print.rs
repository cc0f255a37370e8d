//! Graphs and programs as text, for people to read.

use std::fmt::{self, Debug, Display, Formatter};

use crate::{Coordinate, Destination, Elementwise, Graph, Origin, Prim, Program, Region, TensorType, Value};

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn snake_case(variant: impl Debug) -> String {
    let mut name = String::new();
    for letter in format!("{variant:?}").chars() {
        if letter.is_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.index())
    }
}

impl Display for TensorType {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, list(&self.shape))
    }
}

impl Display for Elementwise {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unary(op) => f.write_str(&snake_case(op)),
            Self::Binary(op) => f.write_str(&snake_case(op)),
            Self::Compare(op) => f.write_str(&snake_case(op)),
            Self::Fma | Self::Select | Self::Philox => f.write_str(&snake_case(self)),
            Self::Formula(formula) => f.write_str(formula.name()),
            Self::Convert(dtype) => write!(f, "convert<{dtype}>"),
            Self::Bitcast(dtype) => write!(f, "bitcast<{dtype}>"),
            Self::Lookup(table) => write!(f, "lookup<{}>", list(table.iter())),
        }
    }
}

impl Display for Coordinate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dim(dim) => write!(f, "dim {dim}"),
            Self::Operand(number) => write!(f, "operand {number}"),
        }
    }
}

impl Display for Prim {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(literal) => write!(f, "constant<{literal}>"),
            Self::SizeValue(size) => write!(f, "size_value<{size}>"),
            Self::Iota { dim } => write!(f, "iota<dim {dim}>"),
            Self::Elementwise(op) => write!(f, "{op}"),
            Self::Broadcast | Self::Reshape | Self::If | Self::While => f.write_str(&snake_case(self)),
            Self::Transpose { permutation } => write!(f, "transpose<{}>", list(permutation)),
            Self::Slice { starts, steps } => write!(f, "slice<starts {starts:?}, steps {steps:?}>"),
            Self::Strided { offset, strides } => write!(f, "strided<offset {offset}, strides {strides:?}>"),
            Self::Windows(windows) => {
                let window = |own: &crate::Window| {
                    format!("dim {} step {} dilation {}", own.dim, own.step, own.dilation)
                };
                write!(f, "windows<{}>", list(windows.iter().map(window)))
            }
            Self::Pad { starts, fill } => write!(f, "pad<starts {starts:?}, with {fill}>"),
            Self::UpdateSlice { starts, steps } => {
                write!(f, "update_slice<starts {starts:?}, steps {steps:?}>")
            }
            Self::Scatter { coordinates, combine } => {
                write!(
                    f,
                    "scatter<{}, {}>",
                    list(coordinates),
                    combine.as_ref().map_or("replace".into(), snake_case)
                )
            }
            Self::Dot { dims } => write!(f, "dot<dims {dims:?}>"),
            Self::Scan { dim, identity } => write!(f, "scan<dim {dim}, from [{}]>", list(identity)),
            Self::Sort { start } => write!(f, "sort<from {start}>"),
            Self::Concat { dim } => write!(f, "concat<dim {dim}>"),
            Self::Gather { coordinates } => write!(f, "gather<{}>", list(coordinates)),
            Self::Reduce { dims, identity } => write!(f, "reduce<dims {dims:?}, from [{}]>", list(identity)),
            Self::Check(error) => write!(f, "check<{:?}, {:?}>", error.kind, error.message),
        }
    }
}

impl Graph {
    fn declare(&self, values: &[Value]) -> String {
        list(values.iter().map(|&value| format!("{value}: {}", self[value])))
    }

    /// A comment names the origin wherever it differs from that of the node before.
    fn print_region<'a>(
        &'a self,
        f: &mut Formatter<'_>,
        region: &'a Region,
        depth: usize,
        mut origin: &'a Origin,
    ) -> fmt::Result {
        let margin = "  ".repeat(depth);
        writeln!(f, "({}) {{", self.declare(&region.params))?;
        for node in self.nodes_of(region) {
            if *node.origin != *origin {
                origin = &node.origin;
                let source = origin.source.iter().flat_map(|source| source.lines()).next();
                let source = source.map(|line| format!(" at {}", line.trim())).unwrap_or_default();
                writeln!(f, "{margin}  // {}{source}", origin.operator)?;
            }
            write!(f, "{margin}  ")?;
            if !node.results.is_empty() {
                write!(f, "{} = ", self.declare(&node.results))?;
            }
            write!(f, "{}", node.prim)?;
            if !node.operands.is_empty() {
                write!(f, " {}", list(&node.operands))?;
            }
            for inner in &node.regions {
                f.write_str(" ")?;
                self.print_region(f, inner, depth + 1, origin)?;
            }
            writeln!(f)?;
        }
        write!(f, "{margin}  return {}\n{margin}}}", list(&region.results))
    }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("graph")?;
        self.print_region(f, &self.body, 0, &Origin::default())
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let body = &self.graph.body;
        write!(f, "{}", self.graph)?;
        for (param, strides) in body.params.iter().zip(&self.input_strides) {
            write!(f, "\ninput {param} has strides {strides:?}")?;
        }
        for (result, destination) in body.results.iter().zip(&self.destinations) {
            match destination {
                Destination::Fresh { strides } => write!(f, "\nresult {result} has strides {strides:?}")?,
                Destination::AnyOrder => write!(f, "\nresult {result} has any order")?,
                Destination::Input(input) => {
                    write!(f, "\nresult {result} overwrites {}", body.params[*input])?
                }
            }
        }
        if self.inputs_overlap {
            f.write_str("\ninputs may overlap")?;
        }
        for (symbol, hint) in self.guards.hints().iter().enumerate() {
            write!(f, "\nhint s{symbol} = {hint}")?;
        }
        self.guards.iter().try_for_each(|guard| write!(f, "\nguard {guard}"))
    }
}
