//! One direction of one LSTM layer, as `nn.LSTM` arrives. Other recurrent layers arrive unrolled.
//!
//! Only the product with the previous output goes step by step. All else covers the whole sequence at once.

use primfuse_ir::{Literal, Value, trace};

use super::matmul::{matmul, summed_products, transposed};
use super::prelude::*;
use crate::repeat::repeat;
use crate::shape::replaced;

/// oneDNN's number for an LSTM.
const LSTM: i64 = 2;

/// Checked operands. Sequences are `[time, batch, features]`, and states are sequences of length 1.
struct Layer {
    input: Tensor,
    input_weight: Tensor,
    hidden_weight: Tensor,
    bias: Option<Tensor>,
    hidden: Tensor,
    cell: Tensor,
    reverse: bool,
}

/// The activated gates: input, forget, candidate and output.
fn gates(sums: Tensor) -> [Tensor; 4] {
    let width = sums.size(2).floor_div(4);
    let [input, forget, candidate, output] = [0, 1, 2, 3].map(|n| sums.slice(2, &width * n, &width, 1));
    [input.sigmoid(), forget.sigmoid(), candidate.tanh(), output.sigmoid()]
}

impl Layer {
    fn new(
        input: Tensor,
        [input_weight, hidden_weight]: [Tensor; 2],
        biases: Option<[Tensor; 2]>,
        [hidden, cell]: [Tensor; 2],
        width: Size,
        reverse: bool,
    ) -> Result<Self> {
        let dtype = input.dtype();
        ensure!(
            computed(dtype) == DType::F32
                && [input_weight, hidden_weight, hidden].iter().all(|x| x.dtype() == dtype),
            Runtime,
            "the input, the weights and the hidden state must all be float32, or all of one 16-bit float type"
        );
        ensure!(
            input.rank() == 3 && input.size(0).exceeds(0),
            Runtime,
            "the input must be [time, batch, features], with at least one step"
        );
        ensure!(
            same_sizes(&input_weight.shape(), &[&width * 4, input.size(2)])
                && same_sizes(&hidden_weight.shape(), &[&width * 4, width.clone()])
                && biases.iter().flatten().all(|bias| same_sizes(&bias.shape(), &[&width * 4])),
            Runtime,
            "the weights and biases must take the input and the hidden state to 4 * hidden_size gates"
        );
        let shape = [Size::ONE, input.size(1), width];
        let (hidden, cell) = (state(hidden, &shape)?.to(dtype), state(cell, &shape)?);
        let bias = biases.map(|[first, second]| first.to(DType::F32) + second.to(DType::F32));
        Ok(Self { input, input_weight, hidden_weight, bias, hidden, cell, reverse })
    }

    /// The time that a step visits, if the steps go this way.
    fn time(&self, step: Tensor, reverse: bool) -> Tensor {
        if reverse { Tensor::from(&(self.input.size(0) - 1)) - step } else { step }
    }

    /// Takes a sequence from the order of time to that of the visits, or back.
    fn reordered(&self, sequence: Tensor) -> Tensor {
        let length = sequence.size(0);
        if self.reverse { sequence.slice(0, &length - 1, length, -1) } else { sequence }
    }

    /// The state that each step starts from, given those that they end in.
    fn preceding(&self, first: Tensor, states: Tensor) -> Tensor {
        let others = states.slice(0, i64::from(self.reverse), states.size(0) - 1, 1);
        Tensor::concat(&if self.reverse { [others, first] } else { [first, others] }, 0)
    }

    /// What the input and the biases add to the gates.
    fn projected(&self) -> Result<Tensor> {
        let product = matmul(self.input, transposed(self.input_weight))?.to(DType::F32);
        Ok(self.bias.map_or(product, |bias| product + bias))
    }

    /// What hidden states add to the gates.
    fn recurred(&self, hidden: Tensor) -> Result<Tensor> {
        Ok(matmul(hidden, transposed(self.hidden_weight))?.to(DType::F32))
    }

    /// Every `cell = forget * cell + update`, as a running composition of these affine maps.
    fn cells(&self, forget: Tensor, update: Tensor) -> Tensor {
        let maps = [forget, update].map(|part| self.reordered(part).value());
        let identity = [1.0, 0.0].map(|part| Literal::from_f64(DType::F32, part));
        let compose =
            |earlier: &[Value], next: &[Value]| vec![earlier[0] * next[0], earlier[1] * next[0] + next[1]];
        let composed = trace::scan(&maps, 0, &identity, compose);
        self.reordered(Tensor::from(composed[0]).fma(self.cell, composed[1]))
    }
}

/// A state or its gradient in float32, as `[1, batch, hidden_size]`. It may lack the first dim.
fn state(x: Tensor, shape: &[Size]) -> Result<Tensor> {
    let fits = same_sizes(&x.shape(), shape) || same_sizes(&x.shape(), &shape[1..]);
    ensure!(fits, Runtime, "a state must be of size {:?}", hints(shape));
    Ok(x.reshape(shape).to(DType::F32))
}

fn check_kind(mode: i64, batch_sizes: &[Size]) -> Result<()> {
    ensure!(
        mode == LSTM && batch_sizes.is_empty(),
        Unsupported,
        "only an LSTM on an unpacked batch is native"
    );
    Ok(())
}

/// The outputs, the last hidden and cell states, and a workspace, which is empty: the backward needs none.
///
/// As in eager, time comes first whatever `batch_first` says.
#[aten]
fn mkldnn_rnn_layer(
    input: Tensor,
    weight0: Tensor,
    weight1: Tensor,
    weight2: Tensor,
    weight3: Tensor,
    hx_: Tensor,
    cx_: Tensor,
    reverse: bool,
    batch_sizes: Vec<Size>,
    mode: i64,
    hidden_size: Size,
    _num_layers: i64,
    has_biases: bool,
    _bidirectional: bool,
    _batch_first: bool,
    _train: bool,
) -> Result<[Tensor; 4]> {
    check_kind(mode, &batch_sizes)?;
    let biases = has_biases.then_some([weight2, weight3]);
    let layer = Layer::new(input, [weight0, weight1], biases, [hx_, cx_], hidden_size, reverse)?;
    let (projected, length) = (layer.projected()?, input.size(0));
    let outputs = Tensor::full(0, input.dtype(), &replaced(&layer.hidden.shape(), 0, &length));
    let first = [outputs, layer.hidden, layer.cell];
    let [outputs, hidden, cell] = repeat(&length, first, |step, [outputs, hidden, cell]| {
        let time = layer.time(step, reverse);
        let [admit, forget, candidate, emit] = gates(layer.recurred(hidden)? + projected.rows_from(time, 1));
        let cell = forget.fma(cell, admit * candidate);
        let hidden = (emit * cell.tanh()).to(input.dtype());
        Ok([outputs.with_rows(time, hidden), hidden, cell])
    })?;
    Ok([
        outputs,
        hidden.reshape(&hx_.shape()),
        cell.reshape(&cx_.shape()).to(cx_.dtype()),
        Tensor::full(0, DType::U8, &[Size::ZERO]),
    ])
}

/// The float32 gradients of the input, both weights, both biases and both first states.
#[aten]
fn mkldnn_rnn_layer_backward(
    input: Tensor,
    weight1: Tensor,
    weight2: Tensor,
    weight3: Tensor,
    weight4: Tensor,
    hx_: Tensor,
    cx_tmp: Tensor,
    output: Tensor,
    _hy_: Tensor,
    _cy_: Tensor,
    grad_output: Option<Tensor>,
    grad_hy: Option<Tensor>,
    grad_cy: Option<Tensor>,
    reverse: bool,
    mode: i64,
    hidden_size: Size,
    _num_layers: i64,
    has_biases: bool,
    _train: bool,
    _bidirectional: bool,
    batch_sizes: Vec<Size>,
    _batch_first: bool,
    _workspace: Option<Tensor>,
) -> Result<[Tensor; 7]> {
    check_kind(mode, &batch_sizes)?;
    let biases = has_biases.then_some([weight3, weight4]);
    let layer = Layer::new(input, [weight1, weight2], biases, [hx_, cx_tmp], hidden_size.clone(), reverse)?;
    let shape = [input.size(0), input.size(1), hidden_size];
    let grad_output = grad_output.unwrap_or_else(|| Tensor::full(0, DType::F32, &shape)).to(DType::F32);
    ensure!(
        output.dtype() == input.dtype()
            && [output, grad_output].iter().all(|x| same_sizes(&x.shape(), &shape)),
        Runtime,
        "the output must have the input's dtype, and like its gradient the size {:?}",
        hints(&shape)
    );
    let last = |grad: Option<Tensor>| {
        let shape = layer.cell.shape();
        state(grad.unwrap_or_else(|| Tensor::full(0, DType::F32, &shape)), &shape)
    };

    // With the outputs known, the gates of all steps are found again at once.
    let hiddens = layer.preceding(layer.hidden, output);
    let [admit, forget, candidate, emit] = gates(layer.recurred(hiddens)? + layer.projected()?);
    let cells = layer.cells(forget, admit * candidate);
    let squashed = cells.tanh();
    let cell_slope = emit * squashed.fma(-squashed, 1);
    // The derivatives by the gates' sums: of the cell for the first three, and of the output for the last.
    let slopes = [
        candidate * admit * (1 - admit),
        layer.preceding(layer.cell, cells) * forget * (1 - forget),
        admit * candidate.fma(-candidate, 1),
        squashed * emit * (1 - emit),
    ];
    let slopes = Tensor::concat(&slopes.map(|slope| slope.unsqueeze(2)), 2);

    let [input, hiddens, input_weight, hidden_weight] =
        [input, hiddens, weight1, weight2].map(|x| x.to(DType::F32));
    let sums_shape = replaced(&shape, 2, hidden_weight.size(0));
    let first = [Tensor::full(0, DType::F32, &sums_shape), last(grad_hy)?, last(grad_cy)?];
    let [grad_sums, grad_hidden, grad_cell] =
        repeat(&shape[0], first, |step, [grad_sums, grad_hidden, grad_cell]| {
            let time = layer.time(step, !reverse);
            let now = |sequence: Tensor| sequence.rows_from(time, 1);
            let grad_hidden = grad_hidden + now(grad_output);
            let grad_cell = grad_hidden.fma(now(cell_slope), grad_cell);
            let feeds_cell = Tensor::iota(DType::I32, 4.into()).lt(3).unsqueeze(1);
            let grad = feeds_cell.select(grad_cell.unsqueeze(2), grad_hidden.unsqueeze(2)) * now(slopes);
            let grad = grad.reshape(&replaced(&sums_shape, 0, 1));
            Ok([grad_sums.with_rows(time, grad), matmul(grad, hidden_weight)?, grad_cell * now(forget)])
        })?;
    let grad_bias = grad_sums.sum(&[0, 1]).squeeze(&[0, 1]);
    Ok([
        matmul(grad_sums, input_weight)?,
        summed_products(transposed(grad_sums), input, &[0])?,
        summed_products(transposed(grad_sums), hiddens, &[0])?,
        grad_bias,
        grad_bias,
        grad_hidden.reshape(&hx_.shape()),
        grad_cell.reshape(&cx_tmp.shape()),
    ])
}
