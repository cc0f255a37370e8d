//! Cutting a tensor into views.

use super::prelude::*;

fn extent(x: Tensor, dim: i64) -> Result<Size> {
    ensure!(x.rank() > 0, Runtime, "a 0-d tensor cannot be split");
    Ok(x.size(x.dim(dim)?))
}

/// Each piece is a tensor of the program, so their number has a limit.
fn check_count(pieces: i64) -> Result<()> {
    ensure!(pieces > 0, Runtime, "the number of pieces must be positive");
    crate::limits::check_pieces(pieces)
}

#[aten(chunk, unsafe_chunk, aliases)]
fn chunk(x: Tensor, chunks: i64, #[default(0)] dim: i64) -> Result<Vec<Tensor>> {
    let extent = extent(x, dim)?;
    check_count(chunks)?;
    Ok(match extent.equals(0) {
        true => call_for!(_, split_with_sizes(x, vec![0; chunks as usize], dim)),
        false => call_for!(_, split.Tensor(x, extent.ceil_div(chunks), dim)),
    })
}

#[aten(split.sizes, aliases)]
fn split_sizes(x: Tensor, split_size: Vec<Size>, #[default(0)] dim: i64) -> Result<Vec<Tensor>> {
    Ok(call_for!(_, split_with_sizes(x, split_size, dim)))
}

#[aten(tensor_split.indices, aliases)]
fn tensor_split(x: Tensor, indices: Vec<Size>, #[default(0)] dim: i64) -> Result<Vec<Tensor>> {
    let bounds = [vec![Size::ZERO], indices, vec![extent(x, dim)?]].concat();
    bounds.windows(2).map(|ends| Ok(call!(slice.Tensor(x, dim, &ends[0], &ends[1])))).collect()
}

#[aten(tensor_split.sections, aliases)]
fn tensor_split_evenly(x: Tensor, sections: i64, #[default(0)] dim: i64) -> Result<Vec<Tensor>> {
    let extent = extent(x, dim)?;
    check_count(sections)?;
    let start = |number| extent.floor_div(sections) * number + extent.modulo(sections).minimum(number);
    tensor_split(x, (1..sections).map(start).collect(), dim)
}

#[aten(tensor_split.tensor_indices_or_sections, aliases)]
fn tensor_split_by(
    x: Tensor,
    tensor_indices_or_sections: Tensor,
    #[default(0)] dim: i64,
) -> Result<Vec<Tensor>> {
    let given = tensor_indices_or_sections;
    ensure!(
        given.dtype() == DType::I64 && given.rank() <= 1,
        Runtime,
        "the indices must be int64, 0-d or 1-d"
    );
    if given.rank() == 0 {
        return tensor_split_evenly(x, measure(given, [])?.0.specialize(), dim);
    }
    let indices = call_for!(Vec<Tensor>, unbind.int(given)).into_iter().map(|own| Ok(measure(own, [])?.0));
    tensor_split(x, indices.collect::<Result<_>>()?, dim)
}

#[aten(narrow.Tensor, aliases)]
fn narrow_from(x: Tensor, dim: i64, start: Tensor, length: Size) -> Result<Tensor> {
    ensure!(start.rank() == 0 && start.dtype().is_int(), Runtime, "start must be a 0-d tensor of integers");
    Ok(call!(narrow(x, dim, measure(start, [])?.0, length)))
}

/// The dim that the split of this number goes along. A vector has only its one.
fn split_dim(x: Tensor, dim: i64) -> Result<i64> {
    let least = if dim == 1 { 1 } else { dim.max(1) as usize + 1 };
    ensure!(x.rank() >= least, Runtime, "the input must have at least {least} dims");
    Ok(dim.min(x.rank() as i64 - 1))
}

macro_rules! splits {
    ($($dim:literal $name:ident $evenly:ident),*) => {$(
        #[aten($name.array, aliases)]
        fn $name(x: Tensor, indices: Vec<Size>) -> Result<Vec<Tensor>> {
            tensor_split(x, indices, split_dim(x, $dim)?)
        }

        #[aten($name.int, aliases)]
        fn $evenly(x: Tensor, sections: i64) -> Result<Vec<Tensor>> {
            let dim = split_dim(x, $dim)?;
            let divides = sections != 0 && extent(x, dim)?.modulo(sections).equals(0);
            ensure!(divides, Runtime, "dim {dim} is not divisible by {sections}");
            tensor_split_evenly(x, sections, dim)
        }
    )*};
}
splits!(0 vsplit vsplit_evenly, 1 hsplit hsplit_evenly, 2 dsplit dsplit_evenly);
