//! Stacks and grids of several tensors.

use super::prelude::*;
use super::shape::at_least;

fn joined(tensors: Vec<Tensor>, rank: usize, dim: impl FnOnce(Tensor) -> i64) -> Result<Tensor> {
    ensure!(!tensors.is_empty(), Runtime, "expected a non-empty list of tensors");
    let pieces: Vec<Tensor> = tensors.into_iter().map(|each| at_least(rank, each)).collect::<Result<_>>()?;
    let dim = dim(pieces[0]);
    Ok(call!(cat(pieces, dim)))
}

#[aten]
fn hstack(tensors: Vec<Tensor>) -> Result<Tensor> {
    joined(tensors, 1, |first| i64::from(first.rank() > 1))
}

#[aten]
fn vstack(tensors: Vec<Tensor>) -> Result<Tensor> {
    joined(tensors, 2, |_| 0)
}

#[aten]
fn dstack(tensors: Vec<Tensor>) -> Result<Tensor> {
    joined(tensors, 3, |_| 2)
}

#[aten]
fn column_stack(tensors: Vec<Tensor>) -> Result<Tensor> {
    let column = |x: Tensor| if x.rank() <= 1 { x.reshape(&[x.numel(), Size::ONE]) } else { x };
    hstack(tensors.into_iter().map(column).collect())
}

#[aten(meshgrid, meshgrid.indexing, aliases)]
fn meshgrid(tensors: Vec<Tensor>, #[default("ij")] indexing: String) -> Result<Vec<Tensor>> {
    ensure!(!tensors.is_empty(), Runtime, "expected a non-empty list of tensors");
    let fits = tensors.iter().all(|each| each.rank() <= 1 && each.dtype() == tensors[0].dtype());
    ensure!(fits, Runtime, "the tensors must be 0-d or 1-d, and have one dtype");
    ensure!(["ij", "xy"].contains(&indexing.as_str()), Runtime, "indexing must be \"ij\" or \"xy\"");
    let swaps = indexing == "xy" && tensors.len() > 1;
    let dim = |number: usize| if swaps && number < 2 { 1 - number } else { number };
    let shape: Vec<Size> = (0..tensors.len()).map(|own| tensors[dim(own)].numel()).collect();
    let grid = |(number, &each): (usize, &Tensor)| {
        let along = each.along(dim(number), shape.len()).shape();
        Ok(call!(expand(call!(view(each, along)), shape.clone())))
    };
    tensors.iter().enumerate().map(grid).collect()
}

#[aten(aliases)]
fn cartesian_prod(tensors: Vec<Tensor>) -> Result<Tensor> {
    ensure!(tensors.iter().all(|each| each.rank() == 1), Runtime, "the tensors must be 1-d");
    if let [only] = tensors[..] {
        return Ok(only);
    }
    let columns: Vec<Tensor> = meshgrid(tensors, "ij".into())?.into_iter().map(Tensor::flattened).collect();
    Ok(call!(stack(columns, 1)))
}

#[aten]
fn combinations(x: Tensor, #[default(2)] r: i64, #[default(false)] with_replacement: bool) -> Result<Tensor> {
    ensure!(x.rank() == 1, Runtime, "the input must be 1-d");
    ensure!(r >= 0, Runtime, "r must not be negative");
    if r == 0 {
        return Ok(Tensor::full(0, x.dtype(), &[Size::ZERO]));
    }
    crate::limits::check_rank(r as usize)?;
    let positions = meshgrid(vec![Tensor::iota(DType::I64, x.size(0)); r as usize], "ij".into())?;
    let rises = |pair: &[Tensor]| if with_replacement { pair[0].le(pair[1]) } else { pair[0].lt(pair[1]) };
    let all = Tensor::full(true, DType::Bool, &positions[0].shape());
    let chosen = positions.windows(2).fold(all, |all, pair| all & rises(pair));
    let rows = call!(nonzero(chosen));
    Ok(call!(index_select(x, 0, rows.flattened())).reshape(&rows.shape()))
}
