//! Recurrent cells, and stacks of recurrent layers. Each layer is a loop over time, so a length compiles nothing.

use super::prelude::*;
use crate::repeat::repeat;
use crate::shape::inserted;

/// One direction of one layer.
#[derive(Clone, Copy)]
struct Weights {
    input: Tensor,
    hidden: Tensor,
    biases: [Option<Tensor>; 2],
    /// Takes an LSTM's output to fewer features.
    projection: Option<Tensor>,
}

/// Gives the next state, whose first tensor is the output, from the input's share of the gates and the state.
type Cell<const N: usize> = fn(Tensor, [Tensor; N], Weights) -> Result<[Tensor; N]>;

/// The hidden state's share of the gates, once it is known to have the size of the input's.
fn recurred(hidden: Tensor, weights: Weights, projected: Tensor) -> Result<Tensor> {
    let share = call!(linear(hidden, weights.hidden, weights.biases[1]));
    ensure!(
        same_sizes(&share.shape(), &projected.shape()),
        Runtime,
        "the state does not fit the input and the weights"
    );
    Ok(share)
}

fn gates<const N: usize>(sums: Tensor, state: Tensor) -> Result<[Tensor; N]> {
    let gates: [Tensor; N] = call_for!(_, chunk(sums, N, -1));
    ensure!(
        gates.iter().all(|gate| same_sizes(&gate.shape(), &state.shape())),
        Runtime,
        "the state does not fit the gates"
    );
    Ok(gates)
}

fn tanh_step(projected: Tensor, [hidden]: [Tensor; 1], weights: Weights) -> Result<[Tensor; 1]> {
    Ok([call!(tanh(recurred(hidden, weights, projected)? + projected))])
}

fn relu_step(projected: Tensor, [hidden]: [Tensor; 1], weights: Weights) -> Result<[Tensor; 1]> {
    Ok([call!(relu(recurred(hidden, weights, projected)? + projected))])
}

fn gru_step(projected: Tensor, [hidden]: [Tensor; 1], weights: Weights) -> Result<[Tensor; 1]> {
    let ([reset, keep, new], [own_reset, own_keep, own_new]) =
        (gates(projected, hidden)?, gates(recurred(hidden, weights, projected)?, hidden)?);
    let new = (new + own_new * (reset + own_reset).sigmoid()).tanh();
    Ok([((hidden - new) * (keep + own_keep).sigmoid() + new).rounded()])
}

fn lstm_step(projected: Tensor, [hidden, cell]: [Tensor; 2], weights: Weights) -> Result<[Tensor; 2]> {
    let [admit, forget, candidate, emit] = gates(recurred(hidden, weights, projected)? + projected, cell)?;
    let cell = forget.sigmoid().fma(cell, admit.sigmoid() * candidate.tanh());
    let hidden = (emit.sigmoid() * cell.tanh()).rounded();
    Ok([weights.projection.map_or(Ok(hidden), |weight| Ok(call!(linear(hidden, weight))))?, cell.rounded()])
}

fn projected(input: Tensor, weights: Weights) -> Result<Tensor> {
    Promotion::Floats.apply(input.dtype())?;
    Ok(call!(linear(input, weights.input, weights.biases[0])))
}

/// The outputs and the last state, for a sequence of `[time, batch, features]`.
fn run_layer<const N: usize>(
    cell: Cell<N>,
    sequence: Tensor,
    first: [Tensor; N],
    weights: Weights,
    reverse: bool,
) -> Result<(Tensor, [Tensor; N])> {
    let (projected, length) = (projected(sequence, weights)?, sequence.size(0));
    let dtype = projected.dtype();
    let outputs = Tensor::full(0, dtype, &inserted(&first[0].shape(), 0, &length));
    // The loop's state has room for the longest, and a shorter one repeats its last tensor.
    let pack = |outputs, state: [Tensor; N]| [outputs, state[0].to(dtype), state[N - 1].to(dtype)];
    let unpack = |packed: [Tensor; 3]| std::array::from_fn(|n| packed[1 + n]);
    let last = repeat(&length, pack(outputs, first), |step, packed| {
        let time = if reverse { Tensor::from(&(&length - 1)) - step } else { step };
        let state = cell(projected.rows_from(time, 1).squeeze(&[0]), unpack(packed), weights)?;
        ensure!(
            same_sizes(&state[0].shape(), &first[0].shape()),
            Runtime,
            "the state does not fit the weights"
        );
        Ok(pack(packed[0].with_rows(time, state[0].to(dtype).unsqueeze(0)), state))
    })?;
    Ok((last[0], unpack(last)))
}

struct Stack {
    params: Vec<Tensor>,
    has_biases: bool,
    layers: i64,
    /// Between the layers.
    dropout: Scalar,
    train: bool,
    directions: usize,
    batch_first: bool,
}

impl Stack {
    fn weights(&self) -> Result<Vec<Weights>> {
        let (count, usual) = (
            (self.layers.max(1) as usize).saturating_mul(self.directions),
            if self.has_biases { 4 } else { 2 },
        );
        let each = self.params.len() / count;
        let fits = each * count == self.params.len() && (usual..=usual + 1).contains(&each);
        ensure!(fits, Runtime, "the number of parameters does not fit the layers");
        let weights = |own: &[Tensor]| Weights {
            input: own[0],
            hidden: own[1],
            biases: [2, 3].map(|n| self.has_biases.then(|| own[n])),
            projection: own.get(usual).copied(),
        };
        Ok(self.params.chunks(each).map(weights).collect())
    }

    /// The outputs, and then each part of the last states.
    fn run<const N: usize>(&self, cell: Cell<N>, input: Tensor, first: [Tensor; N]) -> Result<Vec<Tensor>> {
        let weights = self.weights()?;
        ensure!(input.rank() == 3, Runtime, "the input must have 3 dims");
        let by_time = |x: Tensor| if self.batch_first { x.permute(&[1, 0, 2]) } else { x };
        let mut sequence = by_time(input);
        ensure!(sequence.size(0).exceeds(0), Runtime, "the sequence must not be empty");
        let leading = [(weights.len() as i64).into(), sequence.size(1)];
        let fits = first.iter().all(|state| state.rank() == 3 && same_sizes(&state.shape()[..2], &leading));
        ensure!(fits, Runtime, "a state must be [layers * directions, batch, features]");
        let mut last: Vec<[Tensor; N]> = Vec::new();
        for layer in weights.chunks(self.directions) {
            if !last.is_empty() {
                sequence = call!(dropout(sequence, self.dropout, self.train));
            }
            let mut outputs = Vec::new();
            for (direction, &own) in layer.iter().enumerate() {
                let state = first.map(|all| all.slice(0, last.len() as i64, 1, 1).squeeze(&[0]));
                let (output, state) = run_layer(cell, sequence, state, own, direction == 1)?;
                outputs.push(output);
                last.push(state.map(|part| part.unsqueeze(0)));
            }
            sequence = Tensor::concat(&outputs, 2);
        }
        let states =
            (0..N).map(|part| Tensor::concat(&last.iter().map(|state| state[part]).collect::<Vec<_>>(), 0));
        let output =
            if self.batch_first { call!(transpose.int(sequence.contiguous(), 0, 1)) } else { sequence };
        Ok([output].into_iter().chain(states).collect())
    }
}

fn only(hidden: Tensor) -> [Tensor; 1] {
    [hidden]
}

macro_rules! recurrences {
    ($($stack:ident $cell:ident $step:ident $state:ty, $parts:expr, $result:ty, $results:expr;)*) => {$(
        #[aten($stack.input)]
        fn $stack(
            input: Tensor,
            hx: $state,
            params: Vec<Tensor>,
            has_biases: bool,
            num_layers: i64,
            dropout: Scalar,
            train: bool,
            bidirectional: bool,
            batch_first: bool,
        ) -> Result<Vec<Tensor>> {
            let directions = 1 + usize::from(bidirectional);
            let stack = Stack { params, has_biases, layers: num_layers, dropout, train, directions, batch_first };
            stack.run($step, input, $parts(hx))
        }

        #[aten]
        fn $cell(
            input: Tensor,
            hx: $state,
            w_ih: Tensor,
            w_hh: Tensor,
            b_ih: Option<Tensor>,
            b_hh: Option<Tensor>,
        ) -> Result<$result> {
            let weights = Weights { input: w_ih, hidden: w_hh, biases: [b_ih, b_hh], projection: None };
            $step(projected(input, weights)?, $parts(hx), weights).map($results)
        }
    )*};
}
recurrences! {
    rnn_tanh rnn_tanh_cell tanh_step Tensor, only, Tensor, |[hidden]| hidden;
    rnn_relu rnn_relu_cell relu_step Tensor, only, Tensor, |[hidden]| hidden;
    gru gru_cell gru_step Tensor, only, Tensor, |[hidden]| hidden;
    lstm lstm_cell lstm_step [Tensor; 2], std::convert::identity, [Tensor; 2], std::convert::identity;
}
