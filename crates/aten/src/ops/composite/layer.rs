//! Norms, attention and other whole layers.

use super::convert::converted;
use super::prelude::*;
use crate::ops::attention::default_scale;
use crate::shape::replaced;

#[aten]
fn layer_norm(
    input: Tensor,
    normalized_shape: Vec<Size>,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    #[default(1e-5)] eps: Scalar,
    #[default(true)] _cudnn_enable: bool,
) -> Result<Tensor> {
    Ok(call_for!([Tensor; 3], native_layer_norm(input, normalized_shape, weight, bias, eps))[0])
}

#[aten]
fn rms_norm(
    input: Tensor,
    normalized_shape: Vec<Size>,
    weight: Option<Tensor>,
    eps: Option<Scalar>,
) -> Result<Tensor> {
    let (dtype, first) =
        (Promotion::Floats.apply(input.dtype())?, input.rank().checked_sub(normalized_shape.len()));
    let first =
        first.filter(|&first| first < input.rank() && same_sizes(&input.shape()[first..], &normalized_shape));
    let Some(first) = first else { bail!(Runtime, "the input must end in the normalized shape") };
    let fits = weight.is_none_or(|weight| same_sizes(&weight.shape(), &normalized_shape));
    ensure!(fits, Runtime, "the weight must have the normalized shape");
    let least = if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let wide = converted(input, computed(dtype))?;
    let squares = wide.square().mean(&(first..input.rank()).collect::<Vec<_>>());
    let scaled = call!(mul.Tensor(wide, (squares + eps.map_or(least.into(), Tensor::from)).rsqrt()));
    converted(weight.map_or(Ok(scaled), |weight| Ok(call!(mul.Tensor(scaled, weight))))?, dtype)
}

#[aten]
fn group_norm(
    input: Tensor,
    num_groups: i64,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    #[default(1e-5)] eps: Scalar,
    #[default(true)] _cudnn_enabled: bool,
) -> Result<Tensor> {
    ensure!(input.rank() >= 2, Index, "the input must have a dim of channels");
    let dense = call!(contiguous(input; memory_format = input.layout().suggested_format()));
    let ([batch, channels], area) =
        ([0, 1].map(|dim| input.size(dim)), input.shape()[2..].iter().product::<Size>());
    Ok(call_for!([Tensor; 3], native_group_norm(dense, weight, bias, batch, channels, area, num_groups, eps))
        [0])
}

#[aten]
fn batch_norm(
    input: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    running_mean: Option<Tensor>,
    running_var: Option<Tensor>,
    training: bool,
    momentum: Scalar,
    eps: Scalar,
    _cudnn_enabled: bool,
) -> Result<Tensor> {
    if input.is_empty() {
        return Ok(input);
    }
    let results = call_for!(
        [Tensor; 3],
        native_batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps)
    );
    Ok(results[0])
}

/// A batch norm of one sample, which has all samples' channels.
#[aten]
fn instance_norm(
    input: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    running_mean: Option<Tensor>,
    running_var: Option<Tensor>,
    use_input_stats: bool,
    momentum: Scalar,
    eps: Scalar,
    _cudnn_enabled: bool,
) -> Result<Tensor> {
    ensure!(input.rank() >= 2, Index, "the input must have a dim of channels");
    let samples = [input.size(0), input.size(1)];
    let repeated =
        |vector: Option<Tensor>| vector.map(|own| Ok(call!(repeat(own, [&samples[0]])))).transpose();
    let (mean, var) = (repeated(running_mean)?, repeated(running_var)?);
    let one = input.reshape(&[&[Size::ONE, &samples[0] * &samples[1]], &input.shape()[2..]].concat());
    let output = batch_norm(
        one,
        repeated(weight)?,
        repeated(bias)?,
        mean,
        var,
        use_input_stats,
        momentum,
        eps,
        false,
    )?;
    for (running, own) in [running_mean.zip(mean), running_var.zip(var)].into_iter().flatten() {
        if use_input_stats {
            call!(copy_(running, own.refreshed()?.reshape(&samples).mean(&[0]).squeeze(&[0])));
        }
    }
    Ok(output.reshape(&input.shape()))
}

#[aten]
fn _weight_norm(v: Tensor, g: Tensor, #[default(0)] dim: i64) -> Result<Tensor> {
    let kept = if dim == -1 { None } else { Some(v.dim(dim)?) };
    let dims: Vec<usize> = (0..v.rank()).filter(|&own| Some(own) != kept).collect();
    let norm = v.square().sum(&dims).sqrt();
    check_expands(&g.shape(), &v.shape())?;
    Ok((v * (g / norm)).to(v.dtype()))
}

#[aten(embedding_bag, embedding_bag.padding_idx)]
fn embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    #[default(false)] scale_grad_by_freq: bool,
    #[default(0)] mode: i64,
    #[default(false)] sparse: bool,
    per_sample_weights: Option<Tensor>,
    #[default(false)] include_last_offset: bool,
    padding_idx: Option<Size>,
) -> Result<[Tensor; 4]> {
    ensure!(weight.rank() == 2, Runtime, "the weight must be a matrix");
    let rows = weight.size(0);
    let fits = padding_idx.as_ref().is_none_or(|index| index.less(&rows) && !index.less(-&rows));
    ensure!(fits, Runtime, "padding_idx must be within the number of embeddings");
    let padding = padding_idx.map_or((-1).into(), |index| if index.less(0) { index + rows } else { index });
    Ok(call_for!(
        _,
        _embedding_bag_forward_only(
            weight,
            indices,
            offsets,
            scale_grad_by_freq,
            mode,
            sparse,
            per_sample_weights,
            include_last_offset,
            padding
        )
    ))
}

#[aten]
fn bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    let last = input1.rank().saturating_sub(1);
    let fits = input1.rank() > 0 && input1.rank() == input2.rank() && weight.rank() == 3;
    ensure!(
        fits && same_sizes(&input1.shape()[..last], &input2.shape()[..last]),
        Runtime,
        "the inputs must have one batch shape, and the weight 3 dims"
    );
    let rows: Size = input1.shape()[..last].iter().product();
    let [first, second] = [input1, input2].map(|input| input.reshape(&[rows.clone(), input.size(last)]));
    let output = call!(_trilinear(first, weight, second, [1, 3], [0], [1, 2], [2, 3]));
    let output = output.reshape(&replaced(&input1.shape(), last, weight.size(0)));
    bias.map_or(Ok(output), |bias| Ok(call!(add.Tensor(output, bias))))
}

#[aten]
fn scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Option<Tensor>,
    #[default(0.0)] dropout_p: Scalar,
    #[default(false)] is_causal: bool,
    scale: Option<Scalar>,
    #[default(false)] enable_gqa: bool,
) -> Result<Tensor> {
    let (operands, dtype) = ([query, key, value], query.dtype());
    let fits = operands.iter().all(|own| own.dtype() == dtype && own.rank() >= 2 + usize::from(enable_gqa));
    ensure!(
        fits,
        Runtime,
        "query, key and value must have one dtype, and a dim of positions and of features"
    );
    let fits = attn_mask.is_none_or(|mask| [DType::Bool, DType::F32, dtype].contains(&mask.dtype()));
    ensure!(fits, Runtime, "the mask must be bool or float32, or have the query's dtype");
    let mask = attn_mask.map(|mask| match mask.dtype() {
        DType::Bool => mask.select(Tensor::full(0, dtype, &[]), f64::NEG_INFINITY).rounded(),
        _ => mask,
    });
    let is_fused = operands.iter().all(|own| own.rank() == 4 && !own.is_empty())
        && dropout_p.known() == Some(0.0)
        && mask.is_none_or(|mask| matches!(mask.rank(), 2 | 4))
        && same_sizes(&key.shape(), &value.shape())
        && [0, 3].iter().all(|&dim| query.size(dim).equals(key.size(dim)))
        && (enable_gqa || query.size(1).equals(key.size(1)));
    if is_fused {
        let results = call_for!(
            [Tensor; 2],
            _scaled_dot_product_flash_attention_for_cpu(query, key, value, 0.0, is_causal; attn_mask = mask, scale = scale)
        );
        return Ok(results[0]);
    }
    ensure!(!is_causal || mask.is_none(), Runtime, "there must be no mask if is_causal is set");
    let widened = |own: Tensor| {
        let own = own.to(computed(dtype));
        if !enable_gqa {
            return Ok(own);
        }
        let [heads, own_heads] = [query, own].map(|each| each.size(each.rank() - 3));
        let divides = own_heads.exceeds(0) && heads.modulo(&own_heads).equals(0);
        ensure!(divides, Runtime, "the query's heads must be a multiple of the others'");
        Ok(call!(repeat_interleave.self_int(own, heads.floor_div(own_heads), -3)))
    };
    let scale = scale.map_or_else(|| default_scale(&query.size(query.rank() - 1)), Tensor::from);
    let scores = call!(matmul(query.to(computed(dtype)), call!(mT(widened(key)?)))) * scale;
    let scores = match mask {
        Some(mask) => call!(add.Tensor(scores, mask)).to(computed(dtype)),
        None if is_causal => {
            call!(tril(call!(ones_like(scores; dtype = DType::Bool)))).select(scores, f64::NEG_INFINITY)
        }
        None => scores,
    };
    let weights = call!(dropout(call!(_safe_softmax(scores, -1)), dropout_p, true));
    Ok(call!(matmul(weights, widened(value)?)).to(dtype))
}
