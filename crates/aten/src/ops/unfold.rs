//! An image's sliding windows as columns, and the way back.

use super::prelude::*;
use crate::shape::is_empty;
use crate::sliding::{Slide, slides};

/// The slides, and how many windows fit in each dim.
fn check(x: Tensor, extents: &[Size], settings: [[i64; 2]; 4]) -> Result<(Vec<Slide>, Vec<Size>)> {
    let [kernel, dilation, padding, stride] = &settings;
    let slides = slides(2, [kernel, stride, padding, dilation])?;
    let counts: Vec<Size> =
        slides.iter().zip(extents).map(|(slide, extent)| slide.count(extent, false)).collect();
    let fits = counts.iter().chain(extents).all(|size| size.exceeds(0));
    ensure!(fits, Runtime, "no window fits in an image of size {:?}", hints(extents));
    ensure!(!x.dtype().is_int(), NotImplemented, "not implemented for {}", x.dtype());
    Ok((slides, counts))
}

/// The batch's size if there is one, and the sizes of a sample.
fn split_batch(x: Tensor, rank: usize) -> Result<(Vec<Size>, Vec<Size>)> {
    let mut batch = x.shape();
    let fits = (rank..=rank + 1).contains(&x.rank()) && !is_empty(&batch[x.rank() - rank..]);
    ensure!(fits, Runtime, "the input must have {rank} dims that are not empty, and perhaps a batch");
    let sample = batch.split_off(x.rank() - rank);
    Ok((batch, sample))
}

#[aten]
fn im2col(
    x: Tensor,
    kernel_size: [i64; 2],
    dilation: [i64; 2],
    padding: [i64; 2],
    stride: [i64; 2],
) -> Result<Tensor> {
    let (batch, sample) = split_batch(x, 3)?;
    let (slides, counts) = check(x, &sample[1..], [kernel_size, dilation, padding, stride])?;
    // Each channel is an image of its own, so that a padded copy keeps its rows contiguous.
    let planes =
        [batch.iter().product::<Size>() * &sample[0], sample[1].clone(), sample[2].clone(), Size::ONE];
    let columns = x.reshape(&planes).windows(&slides, &counts, 0).permute(&[0, 3, 4, 5, 1, 2]);
    let rows = &sample[0] * kernel_size[0] * kernel_size[1];
    Ok(columns.reshape(&[batch, vec![rows, counts.iter().product()]].concat()))
}

#[aten]
fn col2im(
    x: Tensor,
    output_size: [Size; 2],
    kernel_size: [i64; 2],
    dilation: [i64; 2],
    padding: [i64; 2],
    stride: [i64; 2],
) -> Result<Tensor> {
    let (batch, sample) = split_batch(x, 2)?;
    let (slides, counts) = check(x, &output_size, [kernel_size, dilation, padding, stride])?;
    let (area, windows) = (kernel_size[0] * kernel_size[1], counts.iter().product::<Size>());
    ensure!(
        sample[0].modulo(area).equals(0),
        Runtime,
        "the rows must be a multiple of the kernel's {area} elements"
    );
    ensure!(
        sample[1].equals(&windows),
        Runtime,
        "there must be a column for each of the {} windows",
        windows.hint()
    );
    let leading = [batch, vec![sample[0].floor_div(area)]].concat();
    let (first, kernel) = (leading.len(), kernel_size.map(Size::from));
    let columns = x.reshape(&[&leading[..], &kernel, &counts].concat()).move_dim(first + 1, first + 2);
    Ok((0..2).fold(columns, |sums, n| {
        let (slide, padded) = (slides[n], &output_size[n] + 2 * slides[n].padding);
        let steps = |count: &Size, step: i64| Tensor::iota(index_dtype(&padded), count.clone()) * step;
        let positions = steps(&kernel[n], slide.dilation).unsqueeze(1) + steps(&counts[n], slide.stride);
        sums.deposited(first + n, positions.tabulated(), &padded).slice(
            first + n,
            slide.padding,
            &output_size[n],
            1,
        )
    }))
}
