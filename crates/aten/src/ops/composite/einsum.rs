//! Sums of products in Einstein's notation.

use super::prelude::*;
use crate::ops::matmul::contract;

/// A letter, or a dim under `...`, counted from the last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Elided(std::cmp::Reverse<usize>),
    Letter(u8),
}

/// `elided` says how many dims `...` stands for, given the number of letters.
fn labels(term: &str, elided: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) =
        term.split_once("...").map_or((term, None), |(before, after)| (before, Some(after)));
    let letters = |text: &str| {
        ensure!(
            text.bytes().all(|own| own.is_ascii_alphabetic()),
            Runtime,
            "{term:?} is not made of letters and one ..."
        );
        Ok(text.bytes().map(Label::Letter).collect::<Vec<_>>())
    };
    let count = after.map_or(0, |after| elided(before.len() + after.len()));
    let middle = (0..count).rev().map(|dim| Label::Elided(std::cmp::Reverse(dim))).collect();
    Ok([letters(before)?, middle, letters(after.unwrap_or(""))?].concat())
}

/// The operand with one dim for each label of `order`: of size 1 where it lacks one, and a diagonal where it repeats one.
fn aligned(mut x: Tensor, mut own: Vec<Label>, order: &[Label]) -> Result<Tensor> {
    while let Some((first, second)) = (0..own.len())
        .find_map(|second| Some((own[..second].iter().position(|&label| label == own[second])?, second)))
    {
        ensure!(
            x.size(first).equals(x.size(second)),
            Runtime,
            "the dims of a repeated subscript must have one size"
        );
        x = call!(diagonal(x, 0, first, second));
        own.remove(second);
        own[first..].rotate_left(1);
    }
    let dims: Vec<Option<usize>> =
        order.iter().map(|label| own.iter().position(|each| each == label)).collect();
    let shape: Vec<Size> = dims.iter().map(|dim| dim.map_or(Size::ONE, |dim| x.size(dim))).collect();
    // A lone operand's result stays a view of it.
    let permuted = call!(permute(x, dims.into_iter().flatten().collect::<Vec<_>>()));
    Ok(if permuted.rank() == order.len() { permuted } else { permuted.reshape(&shape) })
}

/// The product of two aligned factors, summed over the dims from `first` on that none of the `others` needs.
fn multiplied(pair: [Tensor; 2], others: &[Tensor], first: usize) -> Result<Tensor> {
    let lacks = |x: &Tensor, dim: usize| x.size(dim).equals(1);
    let done: Vec<usize> =
        (first..pair[0].rank()).filter(|&dim| others.iter().all(|own| lacks(own, dim))).collect();
    let [a, b] = [0, 1].map(|side| {
        let alone: Vec<usize> = done
            .iter()
            .copied()
            .filter(|&dim| lacks(&pair[1 - side], dim) && !lacks(&pair[side], dim))
            .collect();
        // As in `sum`, integers become int64.
        let own = if alone.is_empty() || pair[side].dtype().is_float() {
            pair[side]
        } else {
            pair[side].to(DType::I64)
        };
        own.sum(&alone).rounded()
    });
    let shared: Vec<usize> = done.into_iter().filter(|&dim| !lacks(&a, dim)).collect();
    if shared.is_empty() {
        return Ok(call!(mul.Tensor(a, b)));
    }
    let [a, b] = [a, b].map(crate::autocast::lowered);
    ensure!(a.dtype() == b.dtype(), Runtime, "the factors must have the same dtype");
    let product = contract(a, b, &shared)?.rounded();
    Ok(shared.into_iter().fold(product, Tensor::unsqueeze))
}

#[aten(einsum, aliases)]
fn einsum(equation: String, tensors: Vec<Tensor>, path: Option<Vec<i64>>) -> Result<Tensor> {
    let equation = equation.replace(' ', "");
    let (inputs, output) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    ensure!(
        inputs.split(',').count() == tensors.len(),
        Runtime,
        "the equation must have a term for each operand"
    );
    let term = |(text, x): (&str, &Tensor)| {
        let own = labels(text, |letters| x.rank().saturating_sub(letters))?;
        ensure!(
            own.len() == x.rank(),
            Runtime,
            "{text:?} does not name the {} dims of its operand",
            x.rank()
        );
        Ok(own)
    };
    let terms: Vec<Vec<Label>> = inputs.split(',').zip(&tensors).map(term).collect::<Result<_>>()?;
    let mut all = terms.concat();
    all.sort();
    let is_elided = |label: &Label| matches!(label, Label::Elided(_));
    let runs = || all.chunk_by(|a, b| a == b);
    let mut order = match output {
        Some(text) => labels(text, |_| runs().filter(|run| is_elided(&run[0])).count())?,
        None => runs().filter(|run| is_elided(&run[0]) || run.len() == 1).map(|run| run[0]).collect(),
    };
    let kept = order.len();
    let is_valid = (0..kept).all(|dim| all.contains(&order[dim]) && !order[..dim].contains(&order[dim]));
    ensure!(is_valid, Runtime, "each subscript of the output must appear once there, and in some operand");
    let summed: Vec<Label> = runs().map(|run| run[0]).filter(|label| !order.contains(label)).collect();
    order.extend(summed);

    let mut factors: Vec<Tensor> =
        tensors.iter().zip(terms).map(|(&x, own)| aligned(x, own, &order)).collect::<Result<_>>()?;
    factors.iter().try_fold(Vec::new(), |all, own| crate::shape::broadcast(&all, &own.shape()))?;
    let fits = path.as_ref().is_none_or(|path| path.len() == 2 * (factors.len() - 1));
    ensure!(fits, Runtime, "the path must name two operands for each product");
    for step in 0..factors.len() - 1 {
        let mut pair = path.as_ref().map_or([0, 1], |path| [path[2 * step], path[2 * step + 1]]);
        pair.sort();
        ensure!(
            0 <= pair[0] && pair[0] < pair[1] && pair[1] < factors.len() as i64,
            Runtime,
            "the path is invalid"
        );
        let (second, first) = (factors.remove(pair[1] as usize), factors.remove(pair[0] as usize));
        let product = multiplied([first, second], &factors, kept)?;
        factors.insert(if path.is_some() { factors.len() } else { 0 }, product);
    }
    let rest: Vec<usize> = (kept..order.len()).collect();
    Ok(match tensors.len() {
        1 if rest.is_empty() => factors[0],
        1 => call!(sum.dim_IntList(factors[0], rest)),
        _ => factors[0].squeeze(&rest),
    })
}
