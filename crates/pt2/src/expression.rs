//! Arithmetic on sizes, as the file writes it: SymPy's `srepr` for dims, and Python for guards.
//!
//! Both are Python expressions, of which this reads only numbers, operators and some known functions.

use std::fmt;
use std::iter::Peekable;

use primfuse_ir::Result;

use crate::{Key, unsupported};

const MAX_DEPTH: usize = 200;

/// Numbers are floats, which hold every size exactly. True is 1.
#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Number(f64),
    Symbol(String),
    /// Something about the input with this number.
    Input(usize, Property),
    /// An operator or a function, by its Python name.
    Apply(&'static str, Vec<Expression>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Property {
    Value,
    Size(usize),
    Stride(usize),
}

/// Infix operators, each level binding more tightly than the one before.
const LEVELS: [&[&str]; 9] = [
    &["or"],
    &["and"],
    &["==", "!=", "<=", ">=", "<", ">"],
    &["|"],
    &["^"],
    &["&"],
    &["+", "-"],
    &["*", "//", "/", "%"],
    &["**"],
];

/// Each function's own name, and the others that it goes by.
const FUNCTIONS: [(&str, &[&str]); 17] = [
    ("+", &["Add", "Integer", "Float", "ToFloat", "Identity", "float", "sym_float"]),
    ("*", &["Mul"]),
    ("/", &["Rational", "IntTrueDiv", "FloatTrueDiv"]),
    ("//", &["FloorDiv", "CleanDiv"]),
    ("%", &["Mod", "PythonMod"]),
    ("**", &["Pow", "PowByNatural", "FloatPow"]),
    ("not", &["sym_not"]),
    ("if", &["sym_ite"]),
    ("max", &["Max", "sym_max"]),
    ("min", &["Min", "sym_min"]),
    ("abs", &["Abs"]),
    ("floor", &["FloorToInt"]),
    ("ceil", &["CeilToInt", "ceiling"]),
    ("trunc", &["TruncToInt", "TruncToFloat", "int", "sym_int"]),
    ("round", &["RoundToInt"]),
    ("sqrt", &["OpaqueUnaryFn_sqrt", "_sym_sqrt"]),
    ("log2", &["OpaqueUnaryFn_log2", "_sym_log2"]),
];

impl Expression {
    /// `find` gives the number of the input at a path below `L`.
    pub(crate) fn parse(text: &str, find: &dyn Fn(&[Key]) -> Option<usize>) -> Result<Self> {
        let mut parser = Parser { tokens: Tokens(text).peekable(), depth: 0, find };
        let whole = parser.expression().filter(|_| parser.tokens.next().is_none());
        whole.ok_or_else(|| {
            let shown: String = text.chars().take(200).collect();
            unsupported(match parser.depth > MAX_DEPTH {
                true => {
                    format!("the constraint `{shown}` is nested more deeply than the limit of {MAX_DEPTH}")
                }
                false => {
                    format!("primfuse cannot check the constraint `{shown}`. Export those sizes as static")
                }
            })
        })
    }

    /// It is `None` if `leaf` does not know a symbol or a property.
    pub fn evaluate(&self, leaf: &dyn Fn(&Expression) -> Option<f64>) -> Option<f64> {
        let (name, operands) = match self {
            Self::Number(value) => return Some(*value),
            Self::Apply(name, operands) => (*name, operands),
            _ => return leaf(self),
        };
        let values: Vec<f64> = operands.iter().map(|own| own.evaluate(leaf)).collect::<Option<_>>()?;
        let (&first, rest) = values.split_first()?;
        Some(match (name, rest) {
            ("if", &[then, otherwise]) => [otherwise, then][usize::from(first != 0.0)],
            ("round", &[digits]) => (first * 10f64.powf(digits)).round_ties_even() / 10f64.powf(digits),
            (_, []) => unary(name, first),
            _ => rest.iter().fold(first, |all, &next| binary(name, all, next)),
        })
    }

    /// The symbols and properties, in order.
    pub fn leaves(&self) -> Vec<&Expression> {
        match self {
            Self::Number(_) => Vec::new(),
            Self::Apply(_, operands) => operands.iter().flat_map(Self::leaves).collect(),
            leaf => vec![leaf],
        }
    }
}

fn unary(name: &str, a: f64) -> f64 {
    match name {
        "-" => -a,
        "not" => f64::from(a == 0.0),
        "abs" => a.abs(),
        "floor" => a.floor(),
        "ceil" => a.ceil(),
        "trunc" => a.trunc(),
        "round" => a.round_ties_even(),
        "sqrt" => a.sqrt(),
        "log2" => a.log2(),
        _ => a,
    }
}

fn binary(name: &str, a: f64, b: f64) -> f64 {
    match name {
        "or" => f64::from(a != 0.0 || b != 0.0),
        "and" => f64::from(a != 0.0 && b != 0.0),
        "==" => f64::from(a == b),
        "!=" => f64::from(a != b),
        "<=" => f64::from(a <= b),
        ">=" => f64::from(a >= b),
        "<" => f64::from(a < b),
        ">" => f64::from(a > b),
        "|" => (a as i64 | b as i64) as f64,
        "^" => (a as i64 ^ b as i64) as f64,
        "&" => (a as i64 & b as i64) as f64,
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "/" => a / b,
        "//" => (a / b).floor(),
        "%" => a - (a / b).floor() * b,
        "**" => a.powf(b),
        "max" => a.max(b),
        "min" => a.min(b),
        _ => f64::NAN,
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(value) => value.fmt(f),
            Self::Symbol(name) => name.fmt(f),
            Self::Input(number, property) => write!(f, "{property:?} of input {number}"),
            Self::Apply(name, operands) => {
                let is_infix = |name: &str| LEVELS.concat().contains(&name);
                let show = |own: &Self| match own {
                    Self::Apply(inner, _)
                        if is_infix(name) && is_infix(inner) && (*name, *inner) != ("+", "*") =>
                    {
                        format!("({own})")
                    }
                    _ => own.to_string(),
                };
                let shown: Vec<String> = operands.iter().map(show).collect();
                match is_infix(name) && shown.len() > 1 {
                    true => shown.join(name).fmt(f),
                    false => write!(f, "{name}({})", shown.join(", ")),
                }
            }
        }
    }
}

/// Names, numbers, quoted strings with their quotes, and punctuation.
struct Tokens<'a>(&'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.0.trim_start();
        let first = text.chars().next()?;
        let run = |is_part: &dyn Fn(usize, char) -> bool| {
            text.char_indices().find(|&(at, own)| !is_part(at, own)).map_or(text.len(), |(at, _)| at)
        };
        let length = match first {
            '\'' | '"' => text[1..].find(first).map_or(text.len(), |end| end + 2),
            '0'..='9' => run(&|at, own| {
                matches!(own, '0'..='9' | '.' | 'e') || "+-".contains(own) && text[..at].ends_with('e')
            }),
            _ if first.is_alphabetic() || first == '_' => run(&|_, own| own.is_alphanumeric() || own == '_'),
            _ if ["**", "//", "==", "!=", "<=", ">="].iter().any(|pair| text.starts_with(pair)) => 2,
            _ => first.len_utf8(),
        };
        let token;
        (token, self.0) = text.split_at(length);
        Some(token)
    }
}

fn unquoted(token: &str) -> Option<&str> {
    token.strip_prefix(['\'', '"'])?.strip_suffix(['\'', '"'])
}

struct Parser<'a> {
    tokens: Peekable<Tokens<'a>>,
    /// Of the expression being made. It stays past the limit after a refusal.
    depth: usize,
    find: &'a dyn Fn(&[Key]) -> Option<usize>,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> Option<()> {
        self.tokens.next_if_eq(&token).map(drop)
    }

    fn deeper(&mut self) -> Option<()> {
        self.depth += 1;
        (self.depth <= MAX_DEPTH).then_some(())
    }

    fn expression(&mut self) -> Option<Expression> {
        let then = self.infix(0)?;
        if self.eat("if").is_none() {
            return Some(then);
        }
        self.deeper()?;
        let condition = self.infix(0)?;
        self.eat("else")?;
        let otherwise = self.expression()?;
        self.depth -= 1;
        Some(Expression::Apply("if", vec![condition, then, otherwise]))
    }

    /// An operand, with all operators of this level and above.
    fn infix(&mut self, least: usize) -> Option<Expression> {
        let outer = self.depth;
        self.deeper()?;
        let mut left = self.operand()?;
        while let Some(&token) = self.tokens.peek()
            && let Some((level, name)) = (least..LEVELS.len())
                .find_map(|level| Some((level, *LEVELS[level].iter().find(|own| **own == token)?)))
        {
            self.tokens.next();
            let right = self.infix(level + usize::from(name != "**"))?;
            match &mut left {
                // A long sum is flat. The first operand of a sign is not.
                Expression::Apply(own, operands) if *own == name && operands.len() > 1 && level != 2 => {
                    operands.push(right)
                }
                _ => left = self.deeper().map(|()| Expression::Apply(name, vec![left, right]))?,
            }
        }
        self.depth = outer;
        Some(left)
    }

    fn operand(&mut self) -> Option<Expression> {
        let mut token = self.tokens.next()?;
        if ["math", "torch"].contains(&token) {
            token = self.eat(".").and_then(|()| self.tokens.next())?;
        }
        Some(match token {
            "(" => self.expression().filter(|_| self.eat(")").is_some())?,
            "-" => match self.infix(LEVELS.len() - 1)? {
                Expression::Number(value) => Expression::Number(-value),
                other => Expression::Apply("-", vec![other]),
            },
            "not" => Expression::Apply("not", vec![self.infix(2)?]),
            "True" | "False" => Expression::Number(f64::from(token == "True")),
            "L" => self.property()?,
            _ if self.eat("(").is_some() => self.call(token)?,
            _ => {
                let word = unquoted(token).unwrap_or(token);
                let is_name = word.starts_with(char::is_alphabetic);
                word.parse()
                    .map(Expression::Number)
                    .ok()
                    .or(is_name.then(|| Expression::Symbol(word.into())))?
            }
        })
    }

    /// Named arguments, such as a symbol's assumptions, are dropped.
    fn call(&mut self, function: &str) -> Option<Expression> {
        let mut operands = Vec::new();
        while self.eat(")").is_none() {
            let operand = self.expression()?;
            match self.eat("=") {
                Some(()) => _ = self.expression()?,
                None => operands.push(operand),
            }
            self.eat(",");
        }
        let known = FUNCTIONS.iter().find(|(name, others)| *name == function || others.contains(&function));
        match (known.map(|(name, _)| *name), operands.len()) {
            (Some("+"), 1) => operands.pop(),
            (None, 1) if function == "Symbol" => operands.pop(),
            (Some(name), 1..) => Some(Expression::Apply(name, operands)),
            _ => None,
        }
    }

    /// What follows `L` in `L['x'][0].size()[1]`.
    fn property(&mut self) -> Option<Expression> {
        let mut path = Vec::new();
        loop {
            if self.eat("[").is_some() {
                let key = self.tokens.next().filter(|_| self.eat("]").is_some())?;
                path.push(
                    unquoted(key).map(|name| Key::Name(name.into())).or(key.parse().ok().map(Key::Index))?,
                );
                continue;
            }
            let Some(name) = self.eat(".").and_then(|()| self.tokens.next()) else {
                return Some(Expression::Input((self.find)(&path)?, Property::Value));
            };
            if self.eat("(").is_none() {
                path.push(Key::Name(name.into()));
                continue;
            }
            let input = self.eat(")").and_then(|()| (self.find)(&path))?;
            let property = match name {
                "storage_offset" => return Some(Expression::Number(0.0)),
                "size" => Property::Size,
                "stride" => Property::Stride,
                _ => return None,
            };
            let dim = self.eat("[").and_then(|()| self.tokens.next()?.parse().ok())?;
            return self.eat("]").map(|()| Expression::Input(input, property(dim)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every symbol and every size is 7.
    fn value(text: &str) -> f64 {
        Expression::parse(text, &|_| Some(0)).unwrap().evaluate(&|_| Some(7.0)).unwrap()
    }

    #[test]
    fn it_computes_as_python_does() {
        let cases = [
            ("2 + 3*4 - 1 - 1", 12.0),
            ("-7 // 2 + (-7) % 4", -3.0),
            ("-2**2 + 2**3**2", 508.0),
            ("-L['x'].size()[0] - 1", -8.0),
            ("0.7*torch.sym_float(L['x'].size()[0]) > 3.0 and not L['n'] == 2", 1.0),
            ("math.floor(1e-1*L['a'][0].b.size()[1]) + math.trunc(-2.5) + round(2.5)", 0.0),
            ("torch.sym_max(1, min(s0, 3, 5)) if s0 < math.inf else 0", 3.0),
            ("Add(Mul(Integer(2), Symbol('s6', positive=True, integer=True)), Integer(-1))", 13.0),
            ("FloorDiv(Symbol('s6'), Integer(2)) + Float('0.5', precision=53)", 3.5),
        ];
        for (text, expected) in cases {
            assert_eq!(value(text), expected, "{text}");
        }
    }

    #[test]
    fn code_and_deep_nesting_are_refused() {
        let refusal = |text: &str| Expression::parse(text, &|_| None).unwrap_err().message;
        for text in ["__import__('os')", "L['x'].size()[0]", "1 +", "max()", "(1", "'"] {
            assert!(refusal(text).contains("cannot check"), "{text}");
        }
        for text in
            ["(".repeat(100_000), "-".repeat(100_000), "1+1-".repeat(100_000), "1 if 1 else ".repeat(100_000)]
        {
            assert!(refusal(&text).contains("limit of 200"));
        }
    }
}
