//! Recognises matrix products and convolutions in a `Dot`, from the loops that each factor follows.

use primfuse_ir::{Binary, Elementwise, Literal, Node, Size, TensorType};

use crate::access::Access;
use crate::function::typed;
use crate::lower::{Lowering, is_empty};
use crate::syntax::listed;
use crate::{Function, Tensor};

/// A tensor, and for each of its dims the loop that runs along it, unless its size is 1.
struct Factor {
    tensor: Tensor,
    loops: Vec<Option<usize>>,
}

/// The loops of a product that run more than once, by the factors that follow them.
#[derive(Default)]
struct Roles {
    batch: Vec<usize>,
    rows: Vec<usize>,
    columns: Vec<usize>,
    terms: Vec<usize>,
}

/// A dim of an image that a window slides along. The loops are missing if they run only once.
struct Slide {
    position: Option<(usize, i64)>,
    tap: Option<(usize, i64)>,
}

/// What the dims of an image are to a convolution.
#[derive(Default)]
struct Image {
    /// The sizes of its dims from the first window on, with a dim of grouped channels as two.
    shape: Vec<Size>,
    /// The dims of samples, of groups and of channels, each with its loop.
    samples: Vec<(usize, usize)>,
    groups: Vec<(usize, usize)>,
    channels: Vec<(usize, usize)>,
    slides: Vec<(usize, Slide)>,
    /// For each original dim, where the first window starts.
    starts: Vec<Size>,
}

impl Roles {
    /// There are none if a loop only repeats the same products, or sums only one factor.
    fn of(extents: &[Size], reduced: &[usize], [a, b]: [&Access; 2]) -> Option<Roles> {
        let mut roles = Roles::default();
        for own in (0..extents.len()).filter(|&own| extents[own] != Size::ONE) {
            match (reduced.contains(&own), a.follows(own), b.follows(own)) {
                (false, true, true) => roles.batch.push(own),
                (false, true, false) => roles.rows.push(own),
                (false, false, true) => roles.columns.push(own),
                (true, true, true) => roles.terms.push(own),
                _ => return None,
            }
        }
        Some(roles)
    }
}

impl Image {
    fn of(access: &Access, shape: &[Size], extents: &[Size], roles: &Roles) -> Option<Image> {
        let mut image = Image::default();
        for (coordinate, size) in access.index.iter().zip(shape) {
            let among = |role: &[usize]| {
                Vec::from_iter(coordinate.terms.iter().copied().filter(|term| role.contains(&term.0)))
            };
            let (rows, groups, terms) = (among(&roles.rows), among(&roles.batch), among(&roles.terms));
            let (dim, is_whole) = (image.shape.len(), |own: usize| extents[own] == *size);
            image.shape.push(size.clone());
            let mut start = Size::from(coordinate.offset);
            match (&rows[..], &groups[..], &terms[..]) {
                ([], [], []) if *size == Size::ONE => {}
                (&[(own, 1)], [], []) if is_whole(own) => image.samples.push((dim, own)),
                ([], &[(own, 1)], []) if is_whole(own) => image.groups.push((dim, own)),
                ([], [], &[(own, 1)]) if is_whole(own) => image.channels.push((dim, own)),
                ([], &[(group, width)], &[(own, 1)])
                    if extents[own] == width.into() && &extents[group] * width == *size =>
                {
                    image.shape.splice(dim.., [extents[group].clone(), width.into()]);
                    image.groups.push((dim, group));
                    image.channels.push((dim + 1, own));
                }
                ([] | [(_, 1..)], [], [] | [_]) => {
                    let tap = terms.first().copied();
                    start = tap
                        .iter()
                        .fold(start, |start, &(own, step)| start + (&extents[own] - 1) * step.min(0));
                    image.slides.push((dim, Slide { position: rows.first().copied(), tap }));
                    image.shape[dim] = size - &start;
                }
                _ => return None,
            }
            image.starts.push(start);
        }
        Some(image)
    }
}

fn volume(extents: &[Size], loops: &[usize]) -> Size {
    loops.iter().map(|&own| &extents[own]).product()
}

impl Function<'_> {
    /// The tensor with one dim for each list of its dims. Those in no list have size 1.
    fn arranged(&mut self, x: &Tensor, lists: &[Vec<usize>]) -> Tensor {
        let listed = lists.concat();
        let others = (0..x.ty.shape.len()).filter(|dim| !listed.contains(dim));
        let ordered = self.transpose(x, &Vec::from_iter(others.chain(listed.iter().copied())));
        self.reshape(&ordered, &Vec::from_iter(lists.iter().map(|dims| volume(&x.ty.shape, dims))))
    }

    /// The same for lists of loops.
    fn arranged_factor(&mut self, Factor { tensor, loops }: &Factor, lists: &[Vec<usize>]) -> Tensor {
        let dim =
            |own: &usize| loops.iter().position(|along| *along == Some(*own)).expect("the factor follows it");
        self.arranged(tensor, &Vec::from_iter(lists.iter().map(|list| list.iter().map(dim).collect())))
    }

    /// Writes a named operation whose result has a dim for each list of loops, and gives that the `Dot`'s own shape.
    fn named(
        &mut self,
        operation: &str,
        factors: [Tensor; 2],
        lists: &[Vec<usize>],
        extents: &[Size],
        ty: &TensorType,
    ) -> Tensor {
        let shape = Vec::from_iter(lists.iter().map(|loops| volume(extents, loops)));
        let zeros = self.filled(Literal::from_i64(ty.dtype, 0), &shape);
        let (factors, name) = (typed(&factors), zeros.type_name());
        let product = self.pure_tensor(
            format!("linalg.{operation} ins({factors}) outs({zeros} : {name}) -> {name}"),
            zeros.ty,
        );
        let loops = lists.concat();
        let apart = self.reshape(&product, &Vec::from_iter(loops.iter().map(|&own| extents[own].clone())));
        let mut order = Vec::from_iter(0..loops.len());
        order.sort_by_key(|&dim| loops[dim]);
        let ordered = self.transpose(&apart, &order);
        self.reshape(&ordered, &ty.shape)
    }
}

impl Lowering<'_> {
    pub fn dot(&mut self, out: &mut Function, node: &Node, reduced: &[usize]) -> Tensor {
        let (graph, guards, ty) = (self.graph, self.guards, &self.graph[node.results[0]]);
        let whole = &graph[node.operands[0]];
        let plain = [0, 1].map(|number| Access::of(graph, node.operands[number]).plainly(graph, guards));
        let windowed = plain.clone().map(|access| access.through_windows(graph, guards));
        let named = match &windowed {
            _ if is_empty(whole) => None,
            [Some(image), _] => self.convolution(out, [image, &plain[1]], &whole.shape, reduced, ty),
            [_, Some(image)] => self.convolution(out, [image, &plain[0]], &whole.shape, reduced, ty),
            _ => self.matmul(out, plain.each_ref(), &whole.shape, reduced, ty),
        };
        named.unwrap_or_else(|| {
            let zeros = out.filled(Literal::from_i64(ty.dtype, 0), &ty.shape);
            let mut sums = self.each(out, (&[], &node.operands), reduced, &[zeros], |out, factors, total| {
                let product = out.apply(&Elementwise::Binary(Binary::Mul), &factors);
                out.apply(&Elementwise::Binary(Binary::Add), &[total, &product].concat())
            });
            sums.remove(0)
        })
    }

    fn factor(&mut self, out: &mut Function, access: &Access, extents: &[Size]) -> Factor {
        let loops = Vec::from_iter(access.index.iter().map(|coordinate| coordinate.as_counter()));
        let shape = Vec::from_iter(loops.iter().map(|own| own.map_or(Size::ONE, |own| extents[own].clone())));
        let tensor = self.tensor(out, access.source);
        Factor { tensor: out.cast(&tensor, &shape), loops }
    }

    fn matmul(
        &mut self,
        out: &mut Function,
        accesses: [&Access; 2],
        extents: &[Size],
        reduced: &[usize],
        ty: &TensorType,
    ) -> Option<Tensor> {
        let Roles { batch, rows, columns, terms } = Roles::of(extents, reduced, accesses)?;
        let (operation, batch) =
            if batch.is_empty() { ("matmul", None) } else { ("batch_matmul", Some(batch)) };
        let lists = |first: &Vec<usize>, second: &Vec<usize>| {
            Vec::from_iter(batch.iter().chain([first, second]).cloned())
        };
        let [a, b] = accesses.map(|access| self.factor(out, access, extents));
        let factors = [
            out.arranged_factor(&a, &lists(&rows, &terms)),
            out.arranged_factor(&b, &lists(&terms, &columns)),
        ];
        Some(out.named(operation, factors, &lists(&rows, &columns), extents, ty))
    }

    fn convolution(
        &mut self,
        out: &mut Function,
        [windows, filter]: [&Access; 2],
        extents: &[Size],
        reduced: &[usize],
        ty: &TensorType,
    ) -> Option<Tensor> {
        let roles = Roles::of(extents, reduced, [windows, filter])?;
        let mut image = Image::of(windows, &self.graph[windows.source].shape, extents, &roles)?;
        // A kernel of one element shows no window. Its dims are taken for spatial all the same.
        while image.samples.len() > 1 && image.slides.len() < 2 {
            let (dim, own) = image.samples.pop()?;
            image.slides.push((dim, Slide { position: Some((own, 1)), tap: None }));
        }
        let is_depthwise = !image.groups.is_empty() && image.channels.is_empty() && roles.columns.is_empty();
        let is_grouped = !image.groups.is_empty() && !is_depthwise;
        image.slides.sort_by_key(|slide| slide.0);
        let rank = image.slides.len().max(if is_grouped { 2 } else { 1 });
        let spatial = *["w", "hw", "dhw"].get(rank - 1).filter(|_| rank == 2 || !is_grouped)?;

        // Each of these has a list for each spatial dim of the operation, which may have more than the image.
        let by_slide = |part: &dyn Fn(&(usize, Slide)) -> Option<usize>| {
            let missing = (image.slides.len()..rank).map(|_| Vec::new());
            Vec::from_iter(missing.chain(image.slides.iter().map(|slide| Vec::from_iter(part(slide)))))
        };
        let dims = by_slide(&|slide| Some(slide.0));
        let (positions, taps) =
            (by_slide(&|slide| Some(slide.1.position?.0)), by_slide(&|slide| Some(slide.1.tap?.0)));
        let [(sample_dims, samples), (group_dims, groups), (channel_dims, channels)] =
            [&image.samples, &image.groups, &image.channels].map(|pairs| {
                let (dims, loops) = pairs.iter().copied().unzip();
                (vec![dims], vec![loops])
            });
        let features = vec![roles.columns];
        let (operation, [image_dims, filter_loops, result_loops]) = if is_depthwise {
            let lists = [
                [sample_dims, dims, group_dims].concat(),
                [taps, groups.clone()].concat(),
                [samples, positions, groups].concat(),
            ];
            (format!("depthwise_conv_{rank}d_n{spatial}c_{spatial}c"), lists)
        } else if is_grouped {
            let filter = [groups.clone(), features.clone(), taps, channels].concat();
            let lists = [
                [sample_dims, dims, group_dims, channel_dims].concat(),
                filter,
                [samples, positions, groups, features].concat(),
            ];
            ("conv_2d_nhwgc_gfhwc".into(), lists)
        } else {
            let lists = [
                [sample_dims, dims, channel_dims].concat(),
                [taps, channels, features.clone()].concat(),
                [samples, positions, features].concat(),
            ];
            (format!("conv_{rank}d_n{spatial}c_{spatial}cf"), lists)
        };
        let steps = |part: fn(&Slide) -> Option<(usize, i64)>| {
            let given = image.slides.iter().map(|slide| part(&slide.1).map_or(1, |term| term.1.abs()));
            format!(
                "dense<[{}]> : tensor<{rank}xi64>",
                listed((image.slides.len()..rank).map(|_| 1).chain(given))
            )
        };
        let settings =
            format!("{{dilations = {}, strides = {}}}", steps(|own| own.tap), steps(|own| own.position));

        let (input, mut filter) = (self.image(out, windows, &image), self.factor(out, filter, extents));
        let is_reversed = |own| {
            image.slides.iter().any(|slide| slide.1.tap.is_some_and(|tap| Some(tap.0) == own && tap.1 < 0))
        };
        filter.tensor = out.reverse(&filter.tensor, &|dim| is_reversed(filter.loops[dim]));
        let factors = [out.arranged(&input, &image_dims), out.arranged_factor(&filter, &filter_loops)];
        Some(out.named(&format!("{operation} {settings}"), factors, &result_loops, extents, ty))
    }

    /// From where the first window starts, and with grouped channels split.
    fn image(&mut self, out: &mut Function, windows: &Access, image: &Image) -> Tensor {
        let mut tensor = self.tensor(out, windows.source);
        let rank = image.starts.len();
        if image.starts.iter().any(|start| *start != Size::ZERO) {
            let shape =
                Vec::from_iter(tensor.ty.shape.iter().zip(&image.starts).map(|(size, start)| size - start));
            tensor = out.slice(&tensor, &image.starts, &vec![1; rank], &shape);
        }
        out.reshape(&tensor, &image.shape)
    }
}
