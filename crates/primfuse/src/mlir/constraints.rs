//! What exporting assumed of the inputs' sizes, as assertions.

use primfuse_ir::{DType, Guard, Literal, Origin, Relation, Size, Value, trace};
use primfuse_mlir::Function;
use primfuse_pt2::{Constraint, Expression};

use super::assumptions::Symbols;

/// The sizes of names and of inputs' dims. The first for each counts.
pub(super) type Leaves = Vec<(Expression, Size)>;

/// The expression as a size, if it is made of integers alone.
pub(super) fn as_size(expression: &Expression, leaves: &[(Expression, Size)]) -> Option<Size> {
    let (name, operands) = match expression {
        &Expression::Number(value) => return (value.fract() == 0.0).then(|| (value as i64).into()),
        Expression::Apply(name, operands) => (*name, operands),
        leaf => return leaves.iter().find(|own| own.0 == *leaf).map(|own| own.1.clone()),
    };
    let sizes: Vec<Size> = operands.iter().map(|own| as_size(own, leaves)).collect::<Option<_>>()?;
    let (first, rest) = sizes.split_first()?;
    if rest.is_empty() {
        return (name == "-").then(|| -first);
    }
    rest.iter().try_fold(first.clone(), |a, b| match name {
        "+" => Some(a + b),
        "-" => Some(a - b),
        "*" => Some(a * b),
        "//" => Some(a.floor_div(b)),
        "%" => Some(a.modulo(b)),
        "min" => Some(a.minimum(b)),
        "max" => Some(a.maximum(b)),
        _ => None,
    })
}

fn as_guard(expression: &Expression, leaves: &Leaves) -> Option<Guard> {
    let Expression::Apply(name, operands) = expression else { return None };
    let [a, b] = &operands[..] else { return None };
    let (a, b) = (as_size(a, leaves)?, as_size(b, leaves)?);
    let (left, relation, right) = match *name {
        "==" => (a, Relation::Equal, b),
        "!=" => (a, Relation::NotEqual, b),
        "<" => (a, Relation::Less, b),
        ">" => (b, Relation::Less, a),
        ">=" => (a, Relation::AtLeast, b),
        "<=" => (b, Relation::AtLeast, a),
        _ => return None,
    };
    Some(Guard { left, relation, right })
}

/// One about strides is left out, since MLIR's tensors have none.
pub(super) fn assert_constraint(
    Constraint { text, holds }: &Constraint,
    leaves: &Leaves,
    symbols: &mut Symbols,
    function: &mut Function,
) {
    if let Some(guard) = as_guard(holds, leaves) {
        return symbols.assert(&guard, &Origin::default(), function);
    }
    let used = holds.leaves();
    let Some(sizes) = used.iter().map(|leaf| as_size(leaf, leaves)).collect::<Option<Vec<_>>>() else {
        return;
    };
    let condition = trace::scalar_function(&vec![DType::I64; sizes.len()], |params| {
        let leaf =
            |leaf: &Expression| params[used.iter().position(|own| *own == leaf).expect("it is listed")];
        vec![traced(holds, &leaf).not_equal(0.0)]
    });
    function.locate(&Origin::default());
    function.assert_of(&condition, &sizes, &format!("the program was exported for {text}"));
}

/// As [`Expression::evaluate`], in float64.
fn traced(expression: &Expression, leaf: &dyn Fn(&Expression) -> Value) -> Value {
    let (name, operands) = match expression {
        &Expression::Number(value) => return trace::constant(Literal::from_f64(DType::F64, value), &[]),
        Expression::Apply(name, operands) => {
            (*name, Vec::from_iter(operands.iter().map(|own| traced(own, leaf))))
        }
        _ => return leaf(expression).convert(DType::F64),
    };
    let (first, truth) = (operands[0], |x: Value| x.not_equal(0.0));
    let whole = |x: Value| x.convert(DType::I64);
    let binary = |a: Value, &b: &Value| {
        let value = match name {
            "or" => truth(a) | truth(b),
            "and" => truth(a) & truth(b),
            "==" => a.equal(b),
            "!=" => a.not_equal(b),
            "<=" => a.le(b),
            ">=" => a.ge(b),
            "<" => a.lt(b),
            ">" => a.gt(b),
            "|" => whole(a) | whole(b),
            "^" => whole(a) ^ whole(b),
            "&" => whole(a) & whole(b),
            "+" => a + b,
            "-" => a - b,
            "*" => a * b,
            "/" => a / b,
            "//" => (a / b).floor(),
            "%" => a - (a / b).floor() * b,
            "**" => a.pow(b),
            "max" => a.max(b),
            "min" => a.min(b),
            _ => a * f64::NAN,
        };
        value.convert(DType::F64)
    };
    match (name, &operands[1..]) {
        ("if", &[then, otherwise]) => truth(first).select(then, otherwise),
        ("round", &[digits]) => {
            let scale = (digits * 0.0 + 10.0).pow(digits);
            (first * scale).round() / scale
        }
        ("-", []) => -first,
        ("not", []) => first.equal(0.0).convert(DType::F64),
        ("abs", []) => first.abs(),
        ("floor", []) => first.floor(),
        ("ceil", []) => first.ceil(),
        ("trunc", []) => first.trunc(),
        ("round", []) => first.round(),
        ("sqrt", []) => first.sqrt(),
        ("log2", []) => first.log() / std::f64::consts::LN_2,
        (_, rest) => rest.iter().fold(first, binary),
    }
}
