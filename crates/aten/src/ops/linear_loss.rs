//! The cross entropy of a linear layer's logits, of which only a chunk of rows exists at a time.

use primfuse_ir::{Coordinate, ErrorKind};

use super::index::within;
use super::loss::total;
use super::matmul::{matmul, transposed};
use super::prelude::*;
use crate::repeat::repeat;

/// Checked operands. Whatever precision is asked for, 16-bit floats are computed in float32.
struct Layer {
    input: Tensor,
    linear_weight: Tensor,
    linear_bias: Option<Tensor>,
    target: Target,
}

enum Target {
    /// Columns of each row's class and weight.
    Classes { classes: Tensor, weights: Tensor },
    /// The weights are those of the classes.
    Probabilities { probabilities: Tensor, weights: Tensor },
}

impl Target {
    fn new(
        input: Tensor,
        count: Size,
        target: Tensor,
        weight: Option<Tensor>,
        ignored: &Size,
    ) -> Result<Self> {
        let held = computed(input.dtype());
        let fits = weight.is_none_or(|weight| same_sizes(&weight.shape(), std::slice::from_ref(&count)));
        ensure!(fits, Runtime, "there must be a weight for each class");
        let ones = Tensor::full(1, held, &[]);
        if target.dtype().is_float() {
            ensure!(target.dtype() == input.dtype(), Type, "probabilities must have the input's dtype");
            target.check_like("target", input.dtype(), &[input.size(0), count])?;
            return Ok(Self::Probabilities {
                probabilities: target,
                weights: weight.map_or(ones, |own| own.to(held)),
            });
        }
        ensure!(target.dtype() == DType::I64, Type, "classes must be int64");
        target.check_like("target", DType::I64, &[input.size(0)])?;
        let counted = target.not_equal(ignored).unsqueeze(1);
        let kind = if weight.is_some() { ErrorKind::Index } else { ErrorKind::Runtime };
        let classes = within(counted.select(target.unsqueeze(1), 0), &count, kind)?;
        let weights = weight
            .filter(|own| !own.is_empty())
            .map_or(ones, |own| own.gather(&[Coordinate::Operand(1)], &[classes]));
        Ok(Self::Classes {
            classes: classes.to(index_dtype(&count)),
            weights: counted.select(weights.to(held), 0),
        })
    }

    /// What a mean divides by.
    fn mass(&self) -> Tensor {
        match *self {
            Self::Classes { weights, .. } => total(weights).equal(0).select(f64::NAN, total(weights)),
            Self::Probabilities { probabilities, .. } => Tensor::from(&probabilities.size(0)),
        }
    }
}

impl Layer {
    fn new(
        [input, linear_weight, target]: [Tensor; 3],
        [linear_bias, weight]: [Option<Tensor>; 2],
        ignore_index: &Size,
        (acc_policy, acc_dtype): (&str, DType),
    ) -> Result<Self> {
        let dtype = Promotion::Floats.apply(input.dtype())?;
        ensure!(acc_policy != "auto", Runtime, "acc_policy must be resolved");
        ensure!(
            [dtype, computed(dtype)].contains(&acc_dtype),
            Runtime,
            "{dtype} is not accumulated in {acc_dtype}"
        );
        ensure!(
            [input, linear_weight].map(Tensor::rank) == [2; 2],
            Value,
            "the input and the weight must be matrices"
        );
        let count = linear_weight.size(0);
        linear_weight.check_like("linear_weight", dtype, &[count.clone(), input.size(1)])?;
        let fits = linear_bias.is_none_or(|bias| same_sizes(&bias.shape(), std::slice::from_ref(&count)));
        ensure!(fits, Runtime, "linear_bias must have an element for each class");
        ensure!(count.exceeds(0) || input.size(0).equals(0), Index, "there must be at least one class");
        let target = Target::new(input, count, target, weight, ignore_index)?;
        Ok(Self { input, linear_weight, linear_bias, target })
    }

    /// The number of chunks, and their rows. They are evened out, so that the last has few rows past the end.
    fn chunks(&self, most_rows: Size) -> Result<(Size, Size)> {
        ensure!(most_rows.exceeds(0), Value, "batch_chunk_size must be positive");
        let rows = self.input.size(0);
        if !rows.exceeds(&most_rows) {
            return Ok((i64::from(rows.exceeds(0)).into(), rows));
        }
        let count = rows.ceil_div(most_rows);
        Ok((count.clone(), rows.ceil_div(count)))
    }

    /// The column of a chunk's losses, and their derivatives by its logits.
    fn losses(&self, start: Tensor, rows: &Size) -> Result<[Tensor; 2]> {
        let held = computed(self.input.dtype());
        let logits = matmul(self.input.rows_from(start, rows), transposed(self.linear_weight))?.to(held);
        let logits = self.linear_bias.map_or(logits, |bias| logits + bias.to(held));
        let shifted = logits - logits.amax(&[1]);
        let (wanted, mass, score) = match self.target {
            Target::Classes { classes, weights } => {
                let chosen =
                    Tensor::iota(classes.dtype(), shifted.size(1)).equal(classes.rows_from(start, rows));
                let mass = weights.rows_from(start, rows);
                (chosen.select(mass, 0), mass, chosen.select(shifted, 0).sum(&[1]) * mass)
            }
            Target::Probabilities { probabilities, weights } => {
                let wanted = probabilities.rows_from(start, rows).to(held) * weights;
                (wanted, wanted.sum(&[1]), (wanted * shifted).sum(&[1]))
            }
        };
        let partition = shifted.exp().sum(&[1]);
        Ok([mass * partition.log() - score, shifted.exp().fma(mass / partition, -wanted)])
    }
}

/// The loss, and those of its gradients by the input, the weight and the bias that are asked for.
#[aten("torch_nn._linear_cross_entropy_batch_chunked.default")]
fn reduced_losses(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    linear_bias: Option<Tensor>,
    weight: Option<Tensor>,
    reduction: String,
    ignore_index: Size,
    label_smoothing: Scalar,
    batch_chunk_size: Size,
    acc_policy: String,
    acc_dtype: DType,
    _allow_retain_graph: bool,
    compute_input_grad: bool,
    compute_linear_weight_grad: bool,
    compute_linear_bias_grad: bool,
) -> Result<[Tensor; 4]> {
    let layer = Layer::new(
        [input, linear_weight, target],
        [linear_bias, weight],
        &ignore_index,
        (&acc_policy, acc_dtype),
    )?;
    require(!label_smoothing.gt(0), || error!(NotImplemented, "label smoothing is not supported"))?;
    let (dtype, held) = (input.dtype(), computed(input.dtype()));
    let divisor = match reduction.as_str() {
        "mean" => layer.target.mass().to(held),
        "sum" => Tensor::full(1, held, &[]),
        other => bail!(NotImplemented, "reduction {other:?} is not supported"),
    };
    let (count, rows) = layer.chunks(batch_chunk_size)?;
    let zeros = |wanted: bool, dtype: DType, shape: &[Size]| {
        Tensor::full(0, dtype, &if wanted { shape.to_vec() } else { vec![Size::ZERO; shape.len()] })
    };
    let first = [
        zeros(true, held, &[]),
        zeros(compute_input_grad, dtype, &[&count * &rows, input.size(1)]),
        zeros(compute_linear_weight_grad, held, &linear_weight.shape()),
        zeros(compute_linear_bias_grad, held, &[linear_weight.size(0)]),
    ];
    let [loss, by_input, by_weight, by_bias] =
        repeat(&count, first, |chunk, [loss, mut by_input, mut by_weight, mut by_bias]| {
            let start = chunk * &rows;
            let inside = (Tensor::iota(DType::I64, rows.clone()) + start).lt(&input.size(0)).unsqueeze(1);
            let [losses, slopes] = layer.losses(start, &rows)?;
            let grad = inside.select(slopes * (1 / divisor), 0);
            if compute_input_grad {
                by_input = by_input.with_rows(start, matmul(grad, linear_weight.to(held))?);
            }
            if compute_linear_weight_grad {
                by_weight = by_weight + matmul(transposed(grad), input.rows_from(start, &rows).to(held))?;
            }
            if compute_linear_bias_grad {
                by_bias = by_bias + grad.sum(&[0]).squeeze(&[0]);
            }
            Ok([loss + total(inside.select(losses, 0)), by_input, by_weight, by_bias])
        })?;
    let by_input = if compute_input_grad { by_input.slice(0, 0, input.size(0), 1) } else { by_input };
    Ok([loss / divisor, by_input, by_weight, by_bias].map(|result| result.to(dtype)))
}

/// The backward arrives as other operators.
#[aten("torch_nn._linear_cross_entropy_batch_chunked_no_reduction.default")]
fn losses_by_row(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    linear_bias: Option<Tensor>,
    weight: Option<Tensor>,
    ignore_index: Size,
    batch_chunk_size: Size,
    acc_policy: String,
    acc_dtype: DType,
) -> Result<Tensor> {
    let layer = Layer::new(
        [input, linear_weight, target],
        [linear_bias, weight],
        &ignore_index,
        (&acc_policy, acc_dtype),
    )?;
    let (count, rows) = layer.chunks(batch_chunk_size)?;
    let [losses] = repeat(&count, [Tensor::full(0, input.dtype(), &[&count * &rows])], |chunk, [losses]| {
        Ok([losses.with_rows(chunk * &rows, layer.losses(chunk * &rows, &rows)?[0].squeeze(&[1]))])
    })?;
    Ok(losses.slice(0, 0, input.size(0), 1))
}
