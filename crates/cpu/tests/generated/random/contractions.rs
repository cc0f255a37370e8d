//! Programs around the contractions that models use: matrix products, convolutions and attention.

use std::iter::repeat_with;

use primfuse_ir::DType::{BF16, F16, F32, F64, I32};
use primfuse_ir::{Binary, DType, Literal, Size, Window, trace};

use super::arithmetic::{self, combine};
use super::products::{Product, jumbled};
use super::reductions::{self, extremum, spread, sum};
use super::results::SUM;
use super::shapes::{collapsed, hint, some_dims};
use super::{Generator, Step, Tensor, movement, program, updates};
use crate::data::{WHOLE_BOUND, one_in, pick};
use crate::runner;
use crate::sweep::signatures;

/// What may follow a contraction.
const EPILOGUES: &[(usize, Step)] = &[
    (8, arithmetic::everyday),
    (2, arithmetic::convert),
    (1, arithmetic::rounded_transcendental),
    (1, movement::transpose),
    (1, movement::reshape),
    (1, movement::slice),
    (1, updates::pad),
    (1, reductions::reduce),
    (2, reductions::normalize),
];

/// The dtype of a program's sums, and that in which its factors are stored.
#[derive(Clone, Copy)]
struct Precision {
    sum: DType,
    stored: DType,
}

impl Generator<'_> {
    /// A parameter, at times behind a prologue.
    fn factor(&mut self, precision: Precision, shape: &[Size]) -> Tensor {
        let x = self.whole_input(if one_in(12) { precision.sum } else { precision.stored }, shape);
        match fastrand::u8(..16) {
            0 => x.convert(precision.sum).map(|x| x.max(0.0)),
            1 => {
                let other = self.whole_input(precision.stored, &collapsed(shape, &some_dims(shape.len())));
                combine(x.convert(precision.sum), other.map(|other| other.broadcast(shape)))
            }
            2 => movement::shuffled(x),
            _ => x,
        }
    }

    fn keep_with_epilogue(&mut self, x: Tensor) {
        self.keep(x);
        (0..pick(&[0, 0, 1, 2, 3])).for_each(|_| self.step(EPILOGUES));
    }
}

/// Runs `cases` programs, of which each fourth has symbolic sizes.
fn run(test: &str, cases: u64, build: impl Fn(&mut Generator, Precision)) {
    let signatures = signatures();
    let coverage = runner::run(&format!("random::contractions::{test}"), cases, &[1, 2, 5], |seed| {
        let (sum, stored) = pick(&[(F32, F32), (F32, F32), (F32, F32), (F32, BF16), (F32, F16), (F64, F64)]);
        program(&signatures, seed % 4 == 0, 1 << 18, |generator| build(generator, Precision { sum, stored }))
    });
    assert!(coverage.as_ref().is_none_or(|seen| seen.calls_with_new_symbols > 0), "{coverage:?}");
}

/// From 1 to a few hundred, and often at or beside the edge of a register tile.
fn side() -> i64 {
    match fastrand::u8(..10) {
        0 => 1,
        1..4 => fastrand::i64(2..=13),
        4..7 => pick(&[8, 16, 24, 32, 48, 64, 96, 128, 256]) + pick(&[0, 0, -1, 1]),
        7 | 8 => fastrand::i64(14..100),
        _ => fastrand::i64(100..400),
    }
}

/// Draws extents until their product is at most `most`.
fn within<const N: usize>(most: i64, draw: impl FnMut() -> [i64; N]) -> [i64; N] {
    repeat_with(draw).find(|extents| extents.iter().product::<i64>() <= most).unwrap()
}

/// Two batch dims, each of which one factor may lack, then M, N and K.
fn matrix_product(generator: &mut Generator, precision: Precision, extents: [i64; 5]) {
    let sizes = generator.sizes(&extents);
    let shape = |dims: [usize; 4], lacking: &[usize]| collapsed(&dims.map(|dim| sizes[dim].clone()), lacking);
    let lacking: [&[usize]; 2] =
        pick(&[[&[][..], &[]], [&[], &[]], [&[], &[0, 1]], [&[0, 1], &[]], [&[0], &[1]], [&[], &[1]]]);
    let a = generator.factor(precision, &shape([0, 1, 2, 4], lacking[0]));
    let b = generator.factor(precision, &shape([0, 1, 4, 3], lacking[1]));
    let result = match fastrand::u8(..8) {
        0 => jumbled("abmn"),
        1 | 2 => "abnm".into(),
        3 => "bmn".into(),
        _ => "abmn".into(),
    };
    let product = Product::new([(a, "abmk"), (b, "abkn")], &result);
    if one_in(8) {
        let inexact = product.sum(|factor| factor.value.convert(precision.sum).abs() * 0.37 + 0.01);
        generator.tensors.push(a);
        generator.fresh(inexact, SUM);
    } else {
        generator.keep_with_epilogue(product.exact(precision.sum));
    }
}

#[test]
fn matrix_products() {
    run("matrix_products", 300, |generator, precision| {
        let batch = || pick(&[1, 1, 1, 1, 2, 3, 7]);
        let mut extents =
            within(pick(&[20_000, 20_000, 300_000]), || [batch(), batch(), side(), side(), side()]);
        if one_in(40) {
            extents[fastrand::usize(..5)] = 0;
        }
        matrix_product(generator, precision, extents);
    });
}

#[test]
fn large_matrix_products() {
    run("large_matrix_products", 24, |generator, precision| {
        let long = |least: i64| pick(&[least, least + 1, fastrand::i64(least..least * 3 / 2)]);
        let few = || fastrand::i64(1..=13);
        let kind = fastrand::u8(..8);
        let [batch, rows, columns, terms] = within(3_000_000, || {
            let [rows, columns, terms] = match kind {
                0 | 1 => [side(), side(), long(pick(&[4096, 8192]))],
                2..5 => [few(), long(pick(&[128, 512, 2048])), long(pick(&[64, 256, 1024]))],
                5 => [side(), long(pick(&[1024, 4096])), side()],
                6 => [long(256), long(256), few()],
                _ => [long(96), long(96), long(128)],
            };
            [pick(&[1, 1, 1, 2]), rows, columns, terms]
        });
        let [m, n] = pick(&[[rows, columns], [columns, rows]]);
        matrix_product(generator, precision, [1, batch, m, n, terms]);
    });
}

/// How a convolution slides along one dim.
#[derive(Clone, Copy)]
struct Slide {
    taps: i64,
    step: i64,
    dilation: i64,
}

/// The windows of an image whose dims are batch, group, channel and space. It is padded so that one fits.
fn patches(generator: &mut Generator, image: Tensor, slides: &[Slide]) -> Tensor {
    let (mut before, mut after) = (vec![Size::ZERO; 3], vec![Size::ZERO; 3]);
    let is_padded = !one_in(4);
    for (slide, extent) in slides.iter().zip(&image.shape()[3..]) {
        let span = (slide.taps - 1) * slide.dilation + 1;
        let width = if is_padded { span / 2 } else { 0 };
        before.push(width.into());
        after.push((width + pick(&[0, 0, 0, 1])).max(span - hint(extent) - width).into());
    }
    let window = |(slide, dim): (&Slide, usize)| Window { dim, step: slide.step, dilation: slide.dilation };
    let windows: Vec<Window> = slides.iter().zip(3..).map(window).collect();
    let taps = |slide: &Slide| if one_in(8) { generator.size(slide.taps) } else { slide.taps.into() };
    let lengths: Vec<Size> = slides.iter().map(taps).collect();
    image.map(|x| x.pad(&before, &after, Literal::from_i64(x.dtype(), 0)).windows(&windows, &lengths))
}

/// Zeros between the pixels, as in a transposed convolution.
fn spaced_out(image: Tensor) -> Tensor {
    let steps: Vec<i64> = (0..image.shape().len()).map(|dim| if dim < 3 { 1 } else { 2 }).collect();
    let shape: Vec<Size> = image.shape().iter().zip(&steps).map(|(extent, &step)| extent * step).collect();
    let zeros = trace::constant(Literal::from_i64(image.value.dtype(), 0), &shape);
    image.map(|x| zeros.update_slice(x, &vec![Size::ZERO; shape.len()], &steps))
}

/// One layer with this many filters in each group, or the gradient of its weight. A layer may feed another.
fn convolve(generator: &mut Generator, precision: Precision, image: Tensor, filters: i64, slides: &[Slide]) {
    let (space, taps) = (&"xyz"[..slides.len()], &"uvw"[..slides.len()]);
    let [of_patches, of_weight, of_output] =
        [format!("ngc{space}{taps}"), format!("gfc{taps}"), format!("ngf{space}")];
    let patches = patches(generator, image, slides);
    let (shape, filters) = (patches.shape(), if filters == 1 { Size::ONE } else { generator.size(filters) });
    let (positions, within) = shape[3..].split_at(slides.len());
    if one_in(4) {
        let upstream = generator.factor(precision, &[&shape[..2], &[filters], positions].concat());
        let result = pick(&[of_weight, format!("gf{taps}c"), format!("gc{taps}f")]);
        let gradient = Product::new([(patches, &of_patches), (upstream, &of_output)], &result);
        return generator.keep_with_epilogue(gradient.exact(precision.sum));
    }
    let weight =
        generator.factor(precision, &[&[shape[1].clone(), filters, shape[2].clone()], within].concat());
    let is_channels_last = one_in(2);
    let result = if is_channels_last { format!("n{space}gf") } else { of_output.clone() };
    let output = Product::new([(patches, &of_patches), (weight, &of_weight)], &result).exact(precision.sum);
    if !one_in(4) {
        return generator.keep_with_epilogue(output);
    }
    let order: Vec<usize> = of_output.chars().map(|letter| result.find(letter).unwrap()).collect();
    let activations = output.map(|x| x.transpose(&order).max(0.0)).whole(precision.sum, WHOLE_BOUND);
    convolve(generator, precision, activations, hint(&shape[2]).min(32), slides);
}

fn convolution(generator: &mut Generator, precision: Precision, products: i64) {
    let rank = pick(&[1, 2, 2, 2, 2, 3]);
    let channels = || pick(&[1, 3, 8, 16, 24, 32, 64, side()]);
    let kind = fastrand::u8(..6);
    let draw = || {
        let [groups, inputs, filters] = match kind {
            0 | 1 => [channels(), 1, pick(&[1, 1, 1, 2])],
            2 => [fastrand::i64(2..5), channels(), channels()],
            _ => [1, channels(), channels()],
        };
        let slide = Slide {
            taps: pick(&[1, 2, 3, 3, 3, 5, 7]),
            step: pick(&[1, 1, 1, 2, 2, 3]),
            dilation: pick(&[1, 1, 1, 2]),
        };
        let slides: Vec<Slide> =
            (0..rank).map(|_| if one_in(6) { Slide { taps: 1, step: 1, ..slide } } else { slide }).collect();
        let mut image = vec![pick(&[1, 1, 2, 5]), groups, inputs];
        image.extend((0..rank).map(|_| pick(&[side(), fastrand::i64(1..=16), 7, 14])));
        (image, filters, slides)
    };
    let suits = |(image, filters, slides): &(Vec<i64>, i64, Vec<Slide>)| {
        let count = image.iter().chain(slides.iter().map(|slide| &slide.taps)).product::<i64>() * filters;
        (products / 16..=products).contains(&count) && image.iter().product::<i64>() <= 1 << 18
    };
    let (extents, filters, slides) = repeat_with(draw).find(suits).unwrap();
    let mut shape = generator.sizes(&extents);
    for dim in [1, 2].into_iter().filter(|&dim| extents[dim] == 1) {
        shape[dim] = Size::ONE;
    }
    let image = generator.factor(precision, &shape);
    let image = if one_in(8) && products >> rank < 50_000 { spaced_out(image) } else { image };
    convolve(generator, precision, image, filters, &slides);
}

#[test]
fn convolutions() {
    run("convolutions", 160, |generator, precision| {
        convolution(generator, precision, pick(&[4_000, 30_000, 150_000]))
    });
}

#[test]
fn large_convolutions() {
    run("large_convolutions", 12, |generator, precision| convolution(generator, precision, 2_000_000));
}

/// The steps of attention and of its backward pass, with a whole function in the place of the exponential. The
/// dims are batch, head within a group, query, key and feature.
fn attention(generator: &mut Generator, precision: Precision, extents: [i64; 5]) {
    let sizes = generator.sizes(&extents);
    let mut factor = |dims: &[usize]| {
        generator.factor(precision, &dims.iter().map(|&dim| sizes[dim].clone()).collect::<Vec<_>>())
    };
    let [query, upstream] = [(); 2].map(|()| (factor(&[0, 1, 2, 4]), "bhqd"));
    let [key, value] = [(); 2].map(|()| (factor(&[0, 3, 4]), "bkd"));
    let product = |a, b, result| Product::new([a, b], result).exact(precision.sum);
    let (pairs, keys) = (&sizes[..4], &[3]);
    let of_row = |statistic: Tensor| statistic.map(|x| spread(x, pairs, keys));

    let scores = product(query, key, "bhqk");
    let visible = match fastrand::u8(..3) {
        0 => Some(trace::iota(I32, pairs, 3).le(trace::iota(I32, pairs, 2))),
        1 => Some(
            generator
                .input(DType::Bool, &collapsed(pairs, pick(&[&[1, 2][..], &[1]])))
                .value
                .broadcast(pairs),
        ),
        _ => None,
    };
    let scores = scores.map(|x| visible.map_or(x, |visible| (!visible).select(-3.0, x)));
    let shifted = scores.value - of_row(extremum(Binary::Max, scores, keys)).value;
    let weights = Tensor::new(shifted, None).whole(precision.sum, WHOLE_BOUND);
    let is_normalized_early = one_in(2);
    let total = sum(weights, keys);
    let weights = if is_normalized_early {
        combine(weights, of_row(total)).whole(precision.sum, WHOLE_BOUND)
    } else {
        weights
    };

    let passes = fastrand::u8(..5);
    if passes > 0 {
        let output = product((weights, "bhqk"), value, pick(&["bhqd", "bhqd", "bqhd"]));
        if !is_normalized_early {
            generator.keep(total);
        }
        generator.keep_with_epilogue(output);
    }
    if passes < 3 {
        let of_weights = product(upstream, value, "bhqk");
        let weighted =
            Tensor::new(weights.value * of_weights.value, of_weights.bound.map(|bound| bound * WHOLE_BOUND));
        let of_scores = combine(weighted, of_row(sum(weighted, keys))).whole(precision.sum, WHOLE_BOUND);
        generator.keep(product((weights, "bhqk"), upstream, "bkd"));
        generator.keep(product((of_scores, "bhqk"), key, "bhqd"));
        generator.keep(product((of_scores, "bhqk"), query, "bkd"));
    }
}

#[test]
fn attention_chains() {
    run("attention_chains", 60, |generator, precision| {
        let (most, width) = (if one_in(12) { 800_000 } else { 40_000 }, || pick(&[4, 8, 16, 32, 64, side()]));
        let draws =
            repeat_with(|| within(most, || [pick(&[1, 2, 3]), pick(&[1, 1, 2]), side(), side(), width()]));
        let extents = draws.take(3).max_by_key(|extents| extents.iter().product::<i64>()).unwrap();
        attention(generator, precision, extents);
    });
}

/// Linear layers in a row, with a residual and with projections that share their input.
#[test]
fn chained_products() {
    run("chained_products", 60, |generator, precision| {
        let most = if one_in(12) { 1_000_000 } else { 60_000 };
        let [rows, width, inner] =
            within(most, || [side(), side(), side()]).map(|extent| generator.size(extent));
        let x = generator.factor(precision, &[rows, width.clone()]);
        let mut linear = |x: Tensor, outputs: &Size| {
            let weight = generator.factor(precision, &[outputs.clone(), x.shape().swap_remove(1)]);
            Product::new([(x, "mk"), (weight, "nk")], "mn").exact(precision.sum)
        };
        let up = linear(x, &inner);
        let hidden = if one_in(2) { combine(up, linear(x, &inner)) } else { up.map(|x| x.max(0.0)) };
        let down = linear(hidden, &width);
        if one_in(3) {
            generator.keep(up);
        }
        generator.keep_with_epilogue(if one_in(2) { combine(down, x) } else { down });
    });
}
