//! Other names for operators, with the same parameters in the same order.

use std::borrow::Cow;

/// Each has the overloads of the original, and an in-place form if that has one.
#[rustfmt::skip]
const PACKETS: [(&str, &str); 46] = [
    ("absolute", "abs"), ("arccos", "acos"), ("arccosh", "acosh"), ("arcsin", "asin"), ("arcsinh", "asinh"),
    ("arctan", "atan"), ("arctan2", "atan2"), ("arctanh", "atanh"), ("clip", "clamp"), ("concat", "cat"),
    ("concatenate", "cat"), ("divide", "div"), ("fix", "trunc"), ("ger", "outer"), ("greater", "gt"),
    ("greater_equal", "ge"), ("less", "lt"), ("less_equal", "le"), ("linalg_matmul", "matmul"),
    ("moveaxis", "movedim"), ("multiply", "mul"), ("negative", "neg"), ("not_equal", "ne"), ("row_stack", "vstack"),
    ("special_digamma", "digamma"), ("special_erf", "erf"), ("special_erfc", "erfc"), ("special_erfinv", "erfinv"),
    ("special_exp2", "exp2"), ("special_expit", "sigmoid"), ("special_expm1", "expm1"),
    ("special_gammainc", "igamma"), ("special_gammaincc", "igammac"), ("special_gammaln", "lgamma"),
    ("special_i0", "i0"), ("special_log1p", "log1p"), ("special_logit", "logit"), ("special_logsumexp", "logsumexp"),
    ("special_multigammaln", "mvlgamma"), ("special_polygamma", "polygamma"), ("special_psi", "digamma"),
    ("special_sinc", "sinc"), ("special_xlogy", "xlogy"), ("subtract", "sub"),
    ("swapdims", "swapaxes"), ("true_divide", "div"),
];

/// The packet and the overload that these stand for.
pub fn original<'a>(packet: &'a str, overload: &'a str) -> (Cow<'a, str>, &'a str) {
    let stem = packet.strip_suffix('_').unwrap_or(packet);
    let Ok(found) = PACKETS.binary_search_by_key(&stem, |(alias, _)| alias) else {
        return (packet.into(), overload);
    };
    let overload = match (stem, overload) {
        ("special_xlogy", "default") => "Tensor",
        ("special_xlogy", "self_scalar") => "Scalar_Self",
        ("special_xlogy", "other_scalar") => "Scalar_Other",
        _ => overload,
    };
    (format!("{}{}", PACKETS[found].1, &packet[stem.len()..]).into(), overload)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_is_sorted() {
        assert!(super::PACKETS.is_sorted());
    }
}
