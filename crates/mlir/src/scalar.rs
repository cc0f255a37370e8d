//! The elementwise primitives on single elements. They are defined for every input, and MLIR's operations are not.

use std::fmt;

use primfuse_ir::{Binary, Comparison, DType, Elementwise, Graph, Literal, Node, Prim, Region, Unary, Value};
use rustc_hash::FxHashMap;

use crate::syntax::{element_type, listed, number};
use crate::{Function, Tensor};

#[derive(Clone)]
pub(crate) struct Scalar {
    pub name: String,
    pub dtype: DType,
    /// Its value, if it is a constant.
    known: Option<Literal>,
}

impl Scalar {
    pub fn new(name: String, dtype: DType) -> Self {
        Self { name, dtype, known: None }
    }

    pub fn type_name(&self) -> &'static str {
        element_type(self.dtype)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// `%a, %b : f32, i1`.
pub(crate) fn typed_scalars(scalars: &[Scalar]) -> String {
    format!("{} : {}", listed(scalars), listed(scalars.iter().map(Scalar::type_name)))
}

type Scalars = FxHashMap<Value, Scalar>;

/// Of the choices for floats, for signed integers and for the others.
fn by_kind(dtype: DType, [float, signed, unsigned]: [&'static str; 3]) -> &'static str {
    match dtype {
        DType::Bool | DType::U8 => unsigned,
        _ if dtype.is_float() => float,
        _ => signed,
    }
}

impl Function<'_> {
    pub(crate) fn constant(&mut self, literal: Literal) -> Scalar {
        let dtype = literal.dtype();
        let ty = if dtype == DType::Bool { String::new() } else { format!(" : {}", element_type(dtype)) };
        Scalar {
            name: self.pure(format!("arith.constant {}{ty}", number(literal))),
            dtype,
            known: Some(literal),
        }
    }

    fn like(&mut self, value: i64, other: &Scalar) -> Scalar {
        self.constant(Literal::from_i64(other.dtype, value))
    }

    /// An operation whose operands and result have one type.
    fn uniform(&mut self, operation: &str, operands: &[&Scalar]) -> Scalar {
        let name = self.pure(format!("{operation} {} : {}", listed(operands), operands[0].type_name()));
        Scalar::new(name, operands[0].dtype)
    }

    fn changed(&mut self, operation: &str, x: &Scalar, to: DType) -> Scalar {
        Scalar::new(
            self.pure(format!("arith.{operation} {x} : {} to {}", x.type_name(), element_type(to))),
            to,
        )
    }

    fn compared(&mut self, predicate: &str, a: &Scalar, b: &Scalar) -> Scalar {
        let operation = by_kind(a.dtype, ["cmpf", "cmpi", "cmpi"]);
        Scalar::new(
            self.pure(format!("arith.{operation} {predicate}, {a}, {b} : {}", a.type_name())),
            DType::Bool,
        )
    }

    fn select(&mut self, condition: &Scalar, a: &Scalar, b: &Scalar) -> Scalar {
        Scalar::new(self.pure(format!("arith.select {condition}, {a}, {b} : {}", a.type_name())), a.dtype)
    }

    pub(crate) fn integer_of(&mut self, index: &str, dtype: DType) -> Scalar {
        Scalar::new(self.pure(format!("arith.index_cast {index} : index to {}", element_type(dtype))), dtype)
    }

    pub(crate) fn index_of(&mut self, x: &Scalar) -> String {
        self.pure(format!("arith.index_cast {x} : {} to index", x.type_name()))
    }

    pub(crate) fn extract(&mut self, tensor: &Tensor, indices: &[String]) -> Scalar {
        let operation = format!("tensor.extract {tensor}[{}] : {}", listed(indices), tensor.type_name());
        Scalar::new(self.pure(operation), tensor.ty.dtype)
    }

    pub(crate) fn apply(&mut self, op: &Elementwise, operands: &[Scalar]) -> Vec<Scalar> {
        let direct = match (op, operands) {
            (&Elementwise::Unary(op), [x]) => self.unary(op, x),
            (&Elementwise::Binary(op), [a, b]) => self.binary(op, a, b),
            (Elementwise::Fma, [a, b, c]) => Some(self.uniform("math.fma", &[a, b, c])),
            (Elementwise::Compare(op), [a, b]) => {
                let predicates = match op {
                    Comparison::Equal => ["oeq", "eq", "eq"],
                    Comparison::NotEqual => ["une", "ne", "ne"],
                    Comparison::Less => ["olt", "slt", "ult"],
                    Comparison::LessEqual => ["ole", "sle", "ule"],
                };
                Some(self.compared(by_kind(a.dtype, predicates), a, b))
            }
            (Elementwise::Select, [condition, a, b]) => Some(self.select(condition, a, b)),
            (&Elementwise::Convert(to), [x]) => Some(self.convert(x, to)),
            (&Elementwise::Bitcast(to), [x]) if to.is_half() && x.dtype.is_half() => {
                let bits = self.changed("bitcast", x, DType::I16);
                Some(self.changed("bitcast", &bits, to))
            }
            (&Elementwise::Bitcast(to), [x]) => Some(self.changed("bitcast", x, to)),
            (Elementwise::Lookup(table), [index]) => Some(self.look_up(table, index)),
            _ => None,
        };
        direct.map(|only| vec![only]).unwrap_or_else(|| {
            let dtypes = Vec::from_iter(operands.iter().map(|operand| operand.dtype));
            let graph = match op {
                Elementwise::Formula(formula) => formula.graph(),
                _ => primfuse_math::expansion(op, &dtypes).expect("what MLIR lacks has an expansion"),
            };
            self.scalar_region(graph, &graph.body, operands)
        })
    }

    fn unary(&mut self, op: Unary, x: &Scalar) -> Option<Scalar> {
        let operation = match op {
            Unary::Neg if x.dtype.is_float() => "arith.negf",
            Unary::Abs if x.dtype == DType::U8 => return Some(x.clone()),
            Unary::Abs => by_kind(x.dtype, ["math.absf", "math.absi", ""]),
            Unary::Neg => {
                let zero = self.like(0, x);
                return self.binary(Binary::Sub, &zero, x);
            }
            Unary::Not => {
                let ones = self.like(-1, x);
                return self.binary(Binary::Xor, x, &ones);
            }
            Unary::Sqrt => "math.sqrt",
            Unary::Floor => "math.floor",
            Unary::Ceil => "math.ceil",
            Unary::Trunc => "math.trunc",
            Unary::Round => "math.roundeven",
            Unary::Exp => "math.exp",
            Unary::Expm1 => "math.expm1",
            Unary::Log => "math.log",
            Unary::Log1p => "math.log1p",
            Unary::Sin => "math.sin",
            Unary::Cos => "math.cos",
            Unary::Tanh => "math.tanh",
            Unary::Erf => "math.erf",
            Unary::Lgamma | Unary::Digamma | Unary::Trigamma => return None,
        };
        Some(self.uniform(operation, &[x]))
    }

    fn binary(&mut self, op: Binary, a: &Scalar, b: &Scalar) -> Option<Scalar> {
        let operations = match op {
            Binary::Add => ["addf", "addi", "addi"],
            Binary::Sub => ["subf", "subi", "subi"],
            Binary::Mul => ["mulf", "muli", "muli"],
            Binary::Div => ["divf", "divsi", "divui"],
            Binary::Rem => ["remf", "remsi", "remui"],
            Binary::Min => ["minimumf", "minsi", "minui"],
            Binary::Max => ["maximumf", "maxsi", "maxui"],
            Binary::And => ["andi"; 3],
            Binary::Or => ["ori"; 3],
            Binary::Xor => ["xori"; 3],
            Binary::ShiftLeft => ["shli"; 3],
            Binary::ShiftRight => ["", "shrsi", "shrui"],
            Binary::ShiftRightLogical => ["shrui"; 3],
            Binary::MulHigh => {
                let [a, b] = [a, b].map(|x| self.changed("extui", x, DType::I64));
                let (product, half) = (self.uniform("arith.muli", &[&a, &b]), self.like(32, &a));
                let high = self.uniform("arith.shrui", &[&product, &half]);
                return Some(self.changed("trunci", &high, DType::I32));
            }
            Binary::Pow => return Some(self.uniform("math.powf", &[a, b])),
            Binary::Zeta => return None,
        };
        let operation = format!("arith.{}", by_kind(a.dtype, operations));
        let is_within =
            |range: std::ops::Range<i64>| b.known.is_some_and(|own| range.contains(&own.to_i64()));
        Some(match op {
            Binary::Div | Binary::Rem if a.dtype.is_int() && !is_within(1..i64::MAX) => self.divide(op, a, b),
            Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightLogical
                if !is_within(0..a.dtype.bits().into()) =>
            {
                // The last step of a count that is too large shifts the last bit out.
                let (most, one) = (self.like(i64::from(a.dtype.bits()) - 1, a), self.like(1, a));
                let (fits, count) =
                    (self.compared("ule", b, &most), self.uniform("arith.minui", &[b, &most]));
                let shifted = self.uniform(&operation, &[a, &count]);
                let emptied = self.uniform(&operation, &[&shifted, &one]);
                self.select(&fits, &shifted, &emptied)
            }
            _ => self.uniform(&operation, &[a, b]),
        })
    }

    /// Never divides by 0 or -1, which may trap. The quotient is then the product.
    fn divide(&mut self, op: Binary, a: &Scalar, b: &Scalar) -> Scalar {
        let one = self.like(1, b);
        let shifted = if b.dtype == DType::U8 { b.clone() } else { self.uniform("arith.addi", &[b, &one]) };
        let is_risky = self.compared("ule", &shifted, &one);
        let (divisor, product) = (self.select(&is_risky, &one, b), self.uniform("arith.muli", &[a, b]));
        let quotient = self.uniform(by_kind(a.dtype, ["", "arith.divsi", "arith.divui"]), &[a, &divisor]);
        let quotient = self.select(&is_risky, &product, &quotient);
        if op == Binary::Div {
            return quotient;
        }
        let whole = self.uniform("arith.muli", &[&quotient, b]);
        self.uniform("arith.subi", &[a, &whole])
    }

    fn convert(&mut self, x: &Scalar, to: DType) -> Scalar {
        let from = x.dtype;
        let through = |this: &mut Self, middle: DType| {
            let middle = this.convert(x, middle);
            this.convert(&middle, to)
        };
        match (from.is_float(), to.is_float()) {
            _ if element_type(from) == element_type(to) => Scalar::new(x.name.clone(), to),
            _ if from.is_half() && to != DType::F32 || to.is_half() && from != DType::F32 => {
                through(self, DType::F32)
            }
            _ if to == DType::Bool => {
                let zero = self.like(0, x);
                self.compared(by_kind(from, ["une", "ne", "ne"]), x, &zero)
            }
            (true, true) => self.changed(if to.bytes() > from.bytes() { "extf" } else { "truncf" }, x, to),
            (false, true) => self.changed(by_kind(from, ["", "sitofp", "uitofp"]), x, to),
            (true, false) if to.bytes() < 4 => through(self, DType::I32),
            (true, false) => {
                let limit = self.constant(Literal::from_f64(from, 2f64.powi(to.bits() as i32 - 1)));
                let magnitude = self.uniform("math.absf", &[x]);
                let (fits, whole) = (self.compared("olt", &magnitude, &limit), self.changed("fptosi", x, to));
                let least = self.constant(Literal::from_f64(to, f64::NAN));
                self.select(&fits, &whole, &least)
            }
            (false, false) if to.bytes() < from.bytes() => self.changed("trunci", x, to),
            (false, false) => self.changed(by_kind(from, ["", "extsi", "extui"]), x, to),
        }
    }

    fn look_up(&mut self, table: &[Literal], index: &Scalar) -> Scalar {
        let ty =
            primfuse_ir::TensorType { dtype: table[0].dtype(), shape: vec![(table.len() as i64).into()] };
        let entries = listed(table.iter().copied().map(number));
        let constant = format!("arith.constant dense<[{entries}]> : {}", crate::syntax::tensor_type(&ty));
        let (entries, mask) = (self.pure_tensor(constant, ty), self.like(table.len() as i64 - 1, index));
        let index = self.uniform("arith.andi", &[index, &mask]);
        let index = self.index_of(&index);
        self.extract(&entries, &[index])
    }

    /// Writes a region of scalars in place, and gives its results.
    pub(crate) fn scalar_region(
        &mut self,
        graph: &Graph,
        region: &Region,
        arguments: &[Scalar],
    ) -> Vec<Scalar> {
        self.scalar_nodes(graph, region, arguments, &mut Scalars::default())
    }

    fn scalar_nodes(
        &mut self,
        graph: &Graph,
        region: &Region,
        arguments: &[Scalar],
        known: &mut Scalars,
    ) -> Vec<Scalar> {
        known.extend(region.params.iter().copied().zip(arguments.iter().cloned()));
        for node in graph.nodes_of(region) {
            let operands = Vec::from_iter(node.operands.iter().map(|operand| known[operand].clone()));
            let results = match &node.prim {
                Prim::Constant(literal) => vec![self.constant(*literal)],
                Prim::Elementwise(op) => self.apply(op, &operands),
                _ => self.scalar_control(graph, node, &operands, known),
            };
            known.extend(node.results.iter().copied().zip(results));
        }
        region.results.iter().map(|result| known[result].clone()).collect()
    }

    fn scalar_control(
        &mut self,
        graph: &Graph,
        node: &Node,
        operands: &[Scalar],
        known: &mut Scalars,
    ) -> Vec<Scalar> {
        let dtypes = Vec::from_iter(node.results.iter().map(|&result| graph[result].dtype));
        let types = Vec::from_iter(dtypes.iter().map(|&dtype| element_type(dtype).to_owned()));
        let scalars = |names: Vec<String>| {
            Vec::from_iter(names.into_iter().zip(&dtypes).map(|(name, &dtype)| Scalar::new(name, dtype)))
        };
        let operands = Vec::from_iter(operands.iter().map(Scalar::to_string));
        let mut fill = |this: &mut Self, number: usize, state: Vec<String>| {
            let results = this.scalar_nodes(graph, &node.regions[number], &scalars(state), known);
            results.into_iter().map(|result| result.name).collect()
        };
        scalars(match node.prim {
            Prim::If => self.branch(&operands[0], &types, &mut fill),
            _ => self.repeat_while(&operands, &types, &mut fill),
        })
    }
}
