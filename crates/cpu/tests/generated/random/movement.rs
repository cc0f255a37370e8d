//! Steps that move elements about.

use primfuse_ir::{Coordinate, DType, Size, Value, Window, trace};

use super::arithmetic::combine;
use super::reductions::any_reduction;
use super::shapes::{any_dim, collapsed, extent, hint, numel, permutation, some_dims};
use super::{Generator, Tensor, widest_bound};
use crate::data::{one_in, pick};

pub fn permuted(x: Tensor) -> Tensor {
    x.map(|x| x.transpose(&permutation(x.shape().len())))
}

pub fn transpose(_: &mut Generator, x: Tensor) -> Option<Tensor> {
    (x.shape().len() > 1).then(|| permuted(x))
}

/// Splits and merges dims. After a shuffle, the new dims cut across the old ones.
pub fn reshape(_: &mut Generator, x: Tensor) -> Option<Tensor> {
    let mut factors = Vec::new();
    for extent in x.shape() {
        let divisors = [2, 3, 4, 5, 7, 8, 16].into_iter().filter(|divisor| hint(&extent) % divisor == 0);
        match fastrand::choice(divisors.collect::<Vec<i64>>()) {
            Some(divisor) if !one_in(3) => factors.extend([extent.floor_div(divisor), divisor.into()]),
            _ => factors.push(extent),
        }
    }
    if one_in(4) {
        factors.insert(fastrand::usize(..=factors.len()), Size::ONE);
    }
    if one_in(2) {
        fastrand::shuffle(&mut factors);
    }
    while factors.len() > 5 || (factors.len() > 1 && one_in(2)) {
        let dim = fastrand::usize(1..factors.len());
        factors[dim - 1] = factors.remove(dim) * &factors[dim - 1];
    }
    Some(x.map(|x| x.reshape(&factors)))
}

/// The start, length and step of some slice of a dim.
pub fn any_range(generator: &Generator, extent: Size) -> (Size, Size, i64) {
    let skipped = generator.size(fastrand::i64(0..=hint(&extent) / 2));
    let dropped = fastrand::i64(0..=hint(&(&extent - &skipped)) / 3);
    let step: i64 = pick(&[1, 1, 1, 2, 3, -1, -1, -2]);
    let length = (&extent - &skipped - dropped).ceil_div(step.abs());
    let length = if hint(&length) > 0 && one_in(8) { Size::ONE } else { length };
    let start = if step > 0 { skipped } else { extent - 1 - skipped };
    (start, length, step)
}

pub fn slice(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let dim = any_dim(&x.shape())?;
    let (start, length, step) = any_range(generator, x.shape().swap_remove(dim));
    Some(x.map(|x| x.slice(dim, start, length, step)))
}

pub fn broadcast(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let mut narrow = x.shape();
    let dim = fastrand::usize(..=narrow.len());
    narrow.insert(dim, Size::ONE);
    let mut wide = narrow.clone();
    wide[dim] = generator.size(extent());
    (wide.len() <= 5 && generator.affords(&wide)).then(|| x.map(|x| x.reshape(&narrow).broadcast(&wide)))
}

/// Windows that may overlap, skip and repeat.
pub fn strided(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let count = numel(&x.shape());
    let last = hint(&count) - 1;
    let offset = (last >= 0).then(|| fastrand::i64(0..=last.min(5)))?;
    let (mut shape, mut strides, mut room) = (Vec::new(), Vec::new(), last - offset);
    for _ in 0..fastrand::usize(..=3) {
        let stride = pick(&[0, 1, 1, 2, 3, 8, 17]);
        let longest = if stride == 0 { 5 } else { room / stride + 1 };
        let extent = if one_in(3) { longest } else { extent().clamp(1, longest) };
        room -= (extent - 1) * stride;
        let dim = fastrand::usize(..=shape.len());
        shape.insert(dim, generator.size(extent));
        strides.insert(dim, generator.size(stride));
    }
    let offset = generator.size(offset);
    generator.affords(&shape).then(|| x.map(|x| x.reshape(&[count]).strided(&shape, &strides, offset)))
}

/// Sliding windows, as they are or folded as in pooling.
pub fn windows(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let shape = x.shape();
    let (mut windows, mut lengths) = (Vec::new(), Vec::new());
    for dim in some_dims(shape.len())
        .into_iter()
        .filter(|&dim| hint(&shape[dim]) > 0)
        .take(6usize.saturating_sub(shape.len()))
    {
        let dilation = pick(&[1, 1, 1, 2, 3]);
        windows.push(Window { dim, step: pick(&[1, 1, 2, 2, 3, 8]), dilation });
        lengths.push(generator.size(pick(&[1, 2, 3, 3, 5, 9]).min((hint(&shape[dim]) - 1) / dilation + 1)));
    }
    let slid = x.map(|x| x.windows(&windows, &lengths));
    let within: Vec<usize> = (shape.len()..slid.shape().len()).collect();
    generator
        .affords(&slid.shape())
        .then(|| if one_in(2) { slid } else { any_reduction(generator, slid, &within) })
}

pub fn concat(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let dim = any_dim(&x.shape())?;
    let (mut pieces, mut total) = (vec![x], x.shape());
    for _ in 0..fastrand::usize(1..=3) {
        let mut shape = x.shape();
        if one_in(2) {
            shape[dim] = generator.size(extent());
        }
        total[dim] = &total[dim] + &shape[dim];
        if generator.affords(&total) {
            pieces.push(generator.operand(x.value.dtype(), &shape));
        }
    }
    fastrand::shuffle(&mut pieces);
    let values: Vec<Value> = pieces.iter().map(|piece| piece.value).collect();
    Some(Tensor::new(trace::concat(&values, dim), widest_bound(&pieces)))
}

/// What a gather from this shape takes, or a scatter into it. Some dims are indexed, and the others follow a dim
/// of the indices. Indices may be out of range.
pub fn any_indexing(generator: &mut Generator, source: &[Size]) -> Option<(Vec<Coordinate>, Vec<Value>)> {
    let indexed = any_dim(source)?;
    let order = if one_in(3) { permutation(source.len()) } else { (0..source.len()).collect() };
    let mut shape: Vec<Size> = order.iter().map(|&dim| source[dim].clone()).collect();
    let own = |dim: usize| order.iter().position(|&other| other == dim).unwrap();
    if one_in(2) {
        shape[own(indexed)] = generator.size(extent());
    }
    if hint(&numel(source)) == 0 || !generator.affords(&shape) {
        return None;
    }
    let (mut indices, picks_rows) = (Vec::new(), one_in(2));
    let coordinate = |dim: usize| {
        if dim != indexed && !one_in(4) {
            return Coordinate::Dim(own(dim));
        }
        // An index that picks whole rows is the common and the fast case.
        let repeated: Vec<usize> =
            (0..shape.len()).filter(|&other| picks_rows && other != own(indexed)).collect();
        let index = generator.operand(DType::I64, &collapsed(&shape, &repeated)).value.broadcast(&shape);
        indices.push(if one_in(2) {
            index
        } else {
            (index * 7919).abs() % trace::size_value(&source[dim], &shape)
        });
        Coordinate::Operand(indices.len())
    };
    let coordinates: Vec<Coordinate> = (0..source.len()).map(coordinate).collect();
    Some((coordinates, indices))
}

pub fn gather(generator: &mut Generator, x: Tensor) -> Option<Tensor> {
    let (coordinates, indices) = any_indexing(generator, &x.shape())?;
    Some(x.map(|x| x.gather(&coordinates, &indices)))
}

/// The same shape, with the elements reversed, rolled or transposed.
pub fn shuffled(x: Tensor) -> Tensor {
    let shape = x.shape();
    let Some(dim) = any_dim(&x.shape()).filter(|&dim| hint(&shape[dim]) > 0) else { return x };
    let (extent, last) = (shape[dim].clone(), &shape[dim] - 1);
    match fastrand::u8(..3) {
        0 => x.map(|x| x.slice(dim, last, extent, -1)),
        1 => {
            let cut = pick(&[Size::ONE, last, extent.floor_div(2)]);
            x.map(|x| {
                trace::concat(
                    &[x.slice(dim, cut.clone(), extent - &cut, 1), x.slice(dim, 0.into(), cut, 1)],
                    dim,
                )
            })
        }
        _ => permuted(x).map(|x| x.reshape(&shape)),
    }
}

/// Reads one tensor at two places.
pub fn rearrange(_: &mut Generator, x: Tensor) -> Option<Tensor> {
    Some(combine(x, shuffled(x)))
}
