//! The fused forms of `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` in inference.

use super::attention::default_scale;
use super::matmul::{activated, linear, matmul, transposed};
use super::norm::native_layer_norm;
use super::prelude::*;

/// Trades the heads of `[batch, length, heads, features]` for the positions, and back.
const SWAP_HEADS: &[usize] = &[0, 2, 1, 3];

/// Where scores of this shape are hidden. Even a float mask only hides: wherever it is not zero.
fn hidden(mask: Tensor, mask_type: Option<i64>, shape: &[Size]) -> Result<Tensor> {
    let (batch, length) = (shape[0].clone(), shape[3].clone());
    let (expected, aligned) = match (mask.rank(), mask_type) {
        (2, Some(0)) => (shape[2..].to_vec(), shape[2..].to_vec()),
        (2, Some(1)) => (vec![batch.clone(), length.clone()], vec![batch, Size::ONE, Size::ONE, length]),
        (2, _) => bail!(Runtime, "a 2-d mask needs mask_type 0 (attention) or 1 (padding)"),
        _ => (shape.to_vec(), shape.to_vec()),
    };
    ensure!(same_sizes(&mask.shape(), &expected), Runtime, "the mask must be of size {:?}", hints(&expected));
    Ok(mask.to(DType::Bool).reshape(&aligned))
}

/// The output, and the weights if they are needed. Here a query that sees no key gets NaN, as in eager.
#[aten]
fn _native_multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: Size,
    num_head: i64,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Option<Tensor>,
    #[default(true)] need_weights: bool,
    #[default(true)] average_attn_weights: bool,
    mask_type: Option<i64>,
) -> Result<[Option<Tensor>; 2]> {
    let (shape, dtype) = (query.shape(), Promotion::Floats.apply(query.dtype())?);
    ensure!(
        shape.len() == 3
            && shape[2].equals(&embed_dim)
            && [key, value].iter().all(|other| same_sizes(&other.shape(), &shape)),
        Runtime,
        "query, key and value must have one size, [batch, length, embed_dim]"
    );
    ensure!(
        same_sizes(&qkv_weight.shape(), &[&embed_dim * 3, embed_dim.clone()])
            && same_sizes(&qkv_bias.shape(), &[&embed_dim * 3]),
        Runtime,
        "qkv_weight must be [3 * embed_dim, embed_dim], and qkv_bias [3 * embed_dim]"
    );
    let features = embed_dim.floor_div(num_head.max(1));
    ensure!(embed_dim.equals(&features * num_head), Runtime, "embed_dim must be a multiple of the heads");
    if query.is_empty() {
        return Ok([Some(query.like(query)), None]);
    }

    let third = |x: Tensor, dim, part: i64| x.slice(dim, &embed_dim * part, &embed_dim, 1);
    let apart = |x, part| linear(x, third(qkv_weight, 0, part), Some(third(qkv_bias, 0, part)));
    let projections = if [key, value].iter().all(|other| other.value() == query.value()) {
        let together = linear(query, qkv_weight, Some(qkv_bias))?.rounded();
        [0, 1, 2].map(|part| third(together, 2, part))
    } else {
        [apart(query, 0)?, apart(key, 1)?, apart(value, 2)?]
    };
    let split = [&shape[..2], &[num_head.into(), features.clone()]].concat();
    let [query, key, value] =
        projections.map(|x| x.rounded().to(computed(dtype)).reshape(&split).permute(SWAP_HEADS));

    let mut scores = matmul(query, transposed(key))? * default_scale(&features);
    if let Some(mask) = mask {
        scores = hidden(mask, mask_type, &scores.shape())?.select(f64::NEG_INFINITY, scores);
    }
    let weights = (scores - scores.amax(&[3])).exp();
    let normalizer = 1 / weights.sum(&[3]);
    let context = (matmul(weights, value)? * normalizer).to(dtype).permute(SWAP_HEADS).reshape(&shape);
    let weights = weights * normalizer;
    let weights = if average_attn_weights { weights.mean(&[1]).squeeze(&[1]) } else { weights };
    Ok([Some(linear(context, proj_weight, Some(proj_bias))?), need_weights.then(|| weights.to(dtype))])
}

#[aten]
fn _transformer_encoder_layer_fwd(
    src: Tensor,
    embed_dim: Size,
    num_heads: i64,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: Scalar,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Option<Tensor>,
    mask_type: Option<i64>,
) -> Result<Tensor> {
    if src.is_empty() {
        return Ok(src.like(src));
    }
    let attend = |x: Tensor| {
        let [output, _] = _native_multi_head_attention(
            x,
            x,
            x,
            embed_dim.clone(),
            num_heads,
            qkv_weight,
            qkv_bias,
            proj_weight,
            proj_bias,
            mask,
            false,
            false,
            mask_type,
        )?;
        Ok(output.expect("only the weights are optional"))
    };
    let feed_forward = |x: Tensor| {
        linear(
            activated(linear(x, ffn_weight_1, Some(ffn_bias_1))?, use_gelu)?,
            ffn_weight_2,
            Some(ffn_bias_2),
        )
    };
    let residual = |x: Tensor, block: &dyn Fn(Tensor) -> Result<Tensor>, weight, bias| {
        let norm = |x: Tensor| {
            native_layer_norm(x, vec![embed_dim.clone()], Some(weight), Some(bias), eps)
                .map(|all| all[0].rounded())
        };
        let change = block(if norm_first { norm(x)? } else { x })?;
        ensure!(same_sizes(&change.shape(), &x.shape()), Runtime, "each block must give embed_dim features");
        let sum = (change.rounded() + x).rounded();
        if norm_first { Ok(sum) } else { norm(sum) }
    };
    let attended = residual(src, &attend, norm_weight_1, norm_bias_1)?;
    residual(attended, &feed_forward, norm_weight_2, norm_bias_2)
}
