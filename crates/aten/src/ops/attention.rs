//! Scaled dot-product attention. It is written as its formula: the scheduler keeps the scores in scratch.

use super::matmul::{matmul, summed_products, transposed};
use super::prelude::*;
use crate::layout::dense;

/// Checked operands, widened, as `[batch, key heads, queries to a key head, length, features]`.
struct Attention {
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: Tensor,
}

/// The dim of the query heads that share a key head.
const GROUP: usize = 2;
/// The last dim, which counts keys or features.
const ROW: &[usize] = &[4];

/// Splits the head dim in two, unless it broadcasts.
fn grouped(x: Tensor, key_heads: &Size) -> Tensor {
    let (x, mut shape) = (x.rounded().to(computed(x.dtype())), x.shape());
    if shape[1].equals(key_heads) || shape[1].equals(1) {
        return x.unsqueeze(GROUP);
    }
    shape.splice(1..2, [key_heads.clone(), x.size(1).floor_div(key_heads)]);
    x.reshape(&shape)
}

/// New memory for `[batch, heads, length, ..]`, in which a position's heads lie together.
fn by_position(x: Tensor) -> Tensor {
    x.with_strides(dense(&x.shape(), (3..x.rank()).chain([1, 2, 0])))
}

impl Attention {
    fn new(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        dropout: Scalar,
        scale: Option<Scalar>,
    ) -> Result<Self> {
        let (operands, dtype) = ([query, key, value], query.dtype());
        ensure!(
            dtype.is_float() && operands.iter().all(|operand| operand.dtype() == dtype),
            Runtime,
            "query, key and value must have one floating-point dtype"
        );
        ensure!(
            operands.iter().all(|operand| operand.rank() == 4),
            Runtime,
            "query, key and value must be [batch, heads, length, features]"
        );
        require(dropout.equal(0), || error!(Runtime, "this form of attention has no dropout"))?;
        let (heads, key_heads, features) = (query.size(1), key.size(1), query.size(3));
        ensure!(
            same_sizes(&key.shape(), &value.shape())
                && key.size(0).equals(query.size(0))
                && key.size(3).equals(&features),
            Runtime,
            "key and value must have one size, with the query's batch and features"
        );
        ensure!(
            heads.equals(&key_heads)
                || (key_heads.exceeds(0) && heads.equals(heads.floor_div(&key_heads) * &key_heads)),
            Runtime,
            "the query's heads must be a multiple of the key's"
        );
        let [query, key, value] = operands.map(|operand| grouped(operand, &key_heads));
        let scale = scale.map_or_else(|| default_scale(&features), Tensor::from).to(computed(dtype));
        Ok(Self { query, key, value, scale })
    }

    fn grouped(&self, x: Tensor) -> Tensor {
        grouped(x, &self.key.size(1))
    }

    /// The scaled and masked products of queries and keys. `query` is the operand as it was given.
    fn scores(&self, query: Tensor, is_causal: bool, mask: Option<Tensor>) -> Result<Tensor> {
        let products = matmul(self.query, transposed(self.key))?;
        let (queries, keys) = (products.size(3), products.size(4));
        let scores = match mask {
            None => products * self.scale,
            Some(mask) => {
                ensure!(
                    [DType::F32, query.dtype()].contains(&mask.dtype()),
                    Runtime,
                    "the mask must be float32 or have the query's dtype"
                );
                ensure!(matches!(mask.rank(), 2 | 4), Runtime, "the mask must have 2 or 4 dims");
                check_expands(&mask.shape(), &[query.size(0), query.size(1), queries.clone(), keys.clone()])?;
                products.fma(self.scale, if mask.rank() == 4 { self.grouped(mask) } else { mask })
            }
        };
        if !is_causal {
            return Ok(scores);
        }
        let visible = Tensor::iota(DType::I32, keys).le(Tensor::iota(DType::I32, queries).unsqueeze(1));
        Ok(visible.select(scores, f64::NEG_INFINITY))
    }
}

/// `1 / sqrt(features)`, as a number.
pub fn default_scale(features: &Size) -> Tensor {
    (Tensor::from(features) * 1.0).rsqrt()
}

/// The output, and the logsumexp of each query's scores. Both are 0 for a query that sees no key.
#[aten]
fn _scaled_dot_product_flash_attention_for_cpu(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    #[default(0.0)] dropout_p: Scalar,
    #[default(false)] is_causal: bool,
    attn_mask: Option<Tensor>,
    scale: Option<Scalar>,
) -> Result<[Tensor; 2]> {
    let attention = Attention::new(query, key, value, dropout_p, scale)?;
    let scores = attention.scores(query, is_causal, attn_mask)?;
    let peak = scores.amax(ROW);
    let blind = peak.equal(f64::NEG_INFINITY);
    let peak = blind.select(0, peak);
    let weights = (scores - peak).exp();
    let total = blind.select(1, weights.sum(ROW));
    let output = matmul(weights, attention.value)? * (1 / total);
    Ok([
        output.reshape(&query.shape()).to(query.dtype()).like(query),
        by_position((peak + total.log()).reshape(&query.shape()[..3])),
    ])
}

#[aten]
fn _scaled_dot_product_flash_attention_for_cpu_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: Scalar,
    is_causal: bool,
    attn_mask: Option<Tensor>,
    scale: Option<Scalar>,
) -> Result<[Tensor; 3]> {
    let attention = Attention::new(query, key, value, dropout_p, scale)?;
    let like_query = |x: Tensor| x.dtype() == query.dtype() && same_sizes(&x.shape(), &query.shape());
    ensure!(like_query(grad_out) && like_query(out), Runtime, "out and grad_out must be like the query");
    ensure!(
        logsumexp.dtype() == computed(query.dtype()) && same_sizes(&logsumexp.shape(), &query.shape()[..3]),
        Runtime,
        "logsumexp must be as the forward pass gave it"
    );
    let [grad_out, out, logsumexp] = [grad_out, out, logsumexp.unsqueeze(3)].map(|x| attention.grouped(x));
    let weights = (attention.scores(query, is_causal, attn_mask)? - logsumexp).exp();
    let grad_scores = weights * (matmul(grad_out, transposed(attention.value))? - (grad_out * out).sum(ROW));
    let gradients = [
        (query, matmul(grad_scores, attention.key)? * attention.scale),
        (key, summed_products(transposed(grad_scores), attention.query, &[GROUP])? * attention.scale),
        (value, summed_products(transposed(weights), grad_out, &[GROUP])?),
    ];
    Ok(gradients.map(|(x, gradient)| by_position(gradient.reshape(&x.shape()).to(x.dtype()))))
}
