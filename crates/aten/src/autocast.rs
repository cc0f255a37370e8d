//! `torch.autocast` on the CPU: inside such a block, some operators convert their float arguments first.

use std::cell::Cell;

use primfuse_ir::{DType, Result};

use crate::item::Item;
use crate::tensor::Tensor;

/// These compute in the block's dtype.
const LOWERED: &str = "_addmm_activation _native_multi_head_attention addbmm addmm baddbmm bmm conv1d conv2d conv3d \
    conv_transpose1d conv_transpose2d conv_transpose3d linalg_vecdot linear matmul mkldnn_rnn_layer mm prelu \
    scaled_dot_product_attention";
/// These compute in float32.
const WIDENED: &str = "adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d binary_cross_entropy \
    binary_cross_entropy_with_logits cdist cosine_embedding_loss cross_entropy_loss fractional_max_pool2d \
    fractional_max_pool3d grid_sampler grid_sampler_2d grid_sampler_3d hinge_embedding_loss huber_loss kl_div l1_loss \
    margin_ranking_loss max_pool3d max_unpool2d max_unpool3d mse_loss multi_margin_loss multilabel_margin_loss \
    multilabel_margin_loss_forward nanquantile nll_loss nll_loss2d nll_loss_nd poisson_nll_loss prod quantile \
    reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d replication_pad3d smooth_l1_loss \
    soft_margin_loss trace triplet_margin_loss";
/// These compute in float32 if any argument is, and otherwise in the block's dtype.
const PROMOTED: &str = "cat index_copy stack";

thread_local! {
    static BLOCK: Cell<Option<DType>> = const { Cell::new(None) };
}

pub fn reset() {
    BLOCK.set(None);
}

/// Runs `calls` in a block of this dtype, or with autocast off.
pub fn within<T>(dtype: Option<DType>, calls: impl FnOnce() -> T) -> T {
    let outer = BLOCK.replace(dtype);
    let result = calls();
    BLOCK.set(outer);
    result
}

/// Float64 is left alone.
pub fn cast(x: Tensor, dtype: DType) -> Tensor {
    let changes = x.dtype().is_float() && x.dtype() != DType::F64 && x.dtype() != dtype;
    if changes { x.to(dtype).rounded().like(x) } else { x }
}

/// The tensor as a matrix product would take it.
pub fn lowered(x: Tensor) -> Tensor {
    BLOCK.get().map_or(x, |dtype| cast(x, dtype))
}

/// The dtype that the operator's floats are converted to, if they are.
pub fn target(operator: &str, arguments: &[Item]) -> Result<Option<DType>> {
    let (Some(block), Some((packet, overload))) =
        (BLOCK.get(), operator.strip_prefix("aten.").and_then(|name| name.split_once('.')))
    else {
        return Ok(None);
    };
    let is_in =
        |names: &str| !overload.contains("out") && names.split_whitespace().any(|name| name == packet);
    if !is_in(PROMOTED) {
        return Ok(is_in(LOWERED).then_some(block).or(is_in(WIDENED).then_some(DType::F32)));
    }
    let mut widest = block;
    Item::List(arguments.to_vec()).map_tensors(&mut |x| {
        widest = if x.dtype() == DType::F32 { DType::F32 } else { widest };
        Ok(x)
    })?;
    Ok(Some(widest))
}
