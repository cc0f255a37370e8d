//! How MLIR spells types, numbers, strings and names.

use std::fmt::Display;

use primfuse_ir::{DType, Literal, TensorType};

/// MLIR's integers have no sign. The operations on them say how they are read.
pub(crate) fn element_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "i1",
        DType::U8 | DType::I8 => "i8",
        DType::I16 => "i16",
        DType::I32 => "i32",
        DType::I64 => "i64",
        DType::F16 => "f16",
        DType::BF16 => "bf16",
        DType::F32 => "f32",
        DType::F64 => "f64",
    }
}

pub(crate) fn tensor_type(ty: &TensorType) -> String {
    let dims = ty.shape.iter().map(|size| size.as_const().map_or("?x".into(), |known| format!("{known}x")));
    format!("tensor<{}{}>", dims.collect::<String>(), element_type(ty.dtype))
}

/// A float has the fewest digits that MLIR, which reads it as a float64, gets its bits from.
pub(crate) fn number(literal: Literal) -> String {
    let dtype = literal.dtype();
    if !dtype.is_float() {
        return literal.to_string();
    }
    let text = literal.to_string();
    let is_read_back = |value: f64| value.is_finite() && Literal::from_f64(dtype, value) == literal;
    match text.parse() {
        Ok(value) if is_read_back(value) && text.contains('.') => text,
        Ok(value) if is_read_back(value) => text.replace('e', ".0e"),
        _ => format!("0x{:01$X}", literal.bits(), 2 * dtype.bytes()),
    }
}

/// A string literal. It is printable ASCII, so it can stand in a comment too.
pub(crate) fn quoted(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b' '..=b'~' if !matches!(byte, b'"' | b'\\') => char::from(byte).to_string(),
        _ => format!("\\{byte:02X}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// The nearest name that a value or a resource can have.
pub(crate) fn identifier(text: &str) -> String {
    let name = text.replace(|own: char| !own.is_ascii_alphanumeric() && own != '.', "_");
    if name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') {
        name
    } else {
        format!("_{name}")
    }
}

pub(crate) fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_have_a_point_or_are_bits() {
        let single = |value| number(Literal::from_f64(DType::F32, value));
        let texts = [1.0, 1e-5, -0.0, 2.5e30, f64::NEG_INFINITY].map(single);
        assert_eq!(texts, ["1.0", "1.0e-5", "-0.0", "2.5e30", "0xFF800000"]);
        assert_eq!(number(Literal::from_bits(DType::F16, 0x7e00)), "0x7E00");
    }

    #[test]
    fn text_stays_text() {
        assert_eq!(quoted("a\"\\\né"), r#""a\22\5C\0A\C3\A9""#);
        assert_eq!(identifier("0.weight) {"), "_0.weight___");
    }
}
