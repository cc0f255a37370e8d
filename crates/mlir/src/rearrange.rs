//! Operations that make tensors or move their elements.

use primfuse_ir::{Literal, Size, TensorType};

use crate::syntax::{element_type, listed, tensor_type};
use crate::{Function, Tensor};

/// Runs of dims of the two shapes that hold equally many elements. Dims of size 1 are in none. There is no answer if
/// only one shape has other dims.
pub(crate) fn matching_runs(from: &[Size], to: &[Size]) -> Option<Vec<[Vec<usize>; 2]>> {
    let [mut left, mut right] =
        [from, to].map(|shape| Vec::from_iter((0..shape.len()).filter(|&dim| shape[dim] != Size::ONE)));
    let volume = |shape: &[Size], dims: &[usize]| dims.iter().map(|&dim| &shape[dim]).product::<Size>();
    let mut runs = Vec::new();
    while !left.is_empty() && !right.is_empty() {
        let mut cuts = (1..left.len()).flat_map(|a| (1..right.len()).map(move |b| (a, b)));
        let cut = cuts.find(|&(a, b)| volume(from, &left[..a]) == volume(to, &right[..b]));
        let (a, b) = cut.unwrap_or((left.len(), right.len()));
        runs.push([left.drain(..a).collect(), right.drain(..b).collect()]);
    }
    (left.is_empty() && right.is_empty()).then_some(runs)
}

/// A part of a tensor, with each number spelled out.
pub(crate) struct Window {
    pub starts: Vec<String>,
    pub sizes: Vec<Size>,
    pub steps: Vec<i64>,
}

impl Function<'_> {
    pub(crate) fn empty(&mut self, ty: &TensorType) -> Tensor {
        let dynamic = ty.shape.iter().filter(|size| size.as_const().is_none());
        let sizes = listed(dynamic.map(|size| self.size(size)));
        self.pure_tensor(format!("tensor.empty({sizes}) : {}", tensor_type(ty)), ty.clone())
    }

    pub(crate) fn filled(&mut self, literal: Literal, shape: &[Size]) -> Tensor {
        let ty = TensorType { dtype: literal.dtype(), shape: shape.to_vec() };
        let (value, empty, name) = (self.constant(literal), self.empty(&ty), tensor_type(&ty));
        let element = value.type_name();
        self.pure_tensor(format!("linalg.fill ins({value} : {element}) outs({empty} : {name}) -> {name}"), ty)
    }

    /// A size as a tensor with no dims.
    pub fn size_tensor(&mut self, size: &Size) -> Tensor {
        let value = self.size_scalar(size);
        self.pure_tensor(
            format!("tensor.from_elements {value} : tensor<i64>"),
            TensorType::scalar(value.dtype),
        )
    }

    /// The same tensor, where a shape that is known to be equal to its own has other dynamic dims.
    pub(crate) fn cast(&mut self, x: &Tensor, shape: &[Size]) -> Tensor {
        let ty = TensorType { dtype: x.ty.dtype, shape: shape.to_vec() };
        let (from, to) = (x.type_name(), tensor_type(&ty));
        if from == to {
            Tensor { name: x.name.clone(), ty }
        } else {
            self.pure_tensor(format!("tensor.cast {x} : {from} to {to}"), ty)
        }
    }

    /// Dim `d` of the result is dim `order[d]` of the tensor.
    pub(crate) fn transpose(&mut self, x: &Tensor, order: &[usize]) -> Tensor {
        let shape = Vec::from_iter(order.iter().map(|&dim| x.ty.shape[dim].clone()));
        if order.iter().filter(|&&dim| x.ty.shape[dim] != Size::ONE).is_sorted() {
            return self.reshape(x, &shape);
        }
        let empty = self.empty(&TensorType { dtype: x.ty.dtype, shape });
        let (from, to, order) = (x.type_name(), empty.type_name(), listed(order));
        self.pure_tensor(
            format!("linalg.transpose ins({x} : {from}) outs({empty} : {to}) permutation = [{order}]"),
            empty.ty,
        )
    }

    /// Joins dims as far as needed, and then splits them.
    pub fn reshape(&mut self, x: &Tensor, shape: &[Size]) -> Tensor {
        let own = &x.ty.shape;
        if own == shape {
            return x.clone();
        }
        let Some(runs) = matching_runs(own, shape) else {
            let single = self.cast(x, &vec![Size::ONE; own.len()]);
            let single = self.reshape(&single, &vec![Size::ONE; shape.len()]);
            return self.cast(&single, shape);
        };
        // Upstream cannot lower a split into several dynamic dims.
        if runs
            .iter()
            .any(|[_, parts]| parts.iter().filter(|&&dim| shape[dim].as_const().is_none()).count() > 1)
        {
            let (ty, list) = (
                TensorType { dtype: x.ty.dtype, shape: shape.to_vec() },
                format!("tensor<{}xindex>", shape.len()),
            );
            let sizes = listed(shape.iter().map(|size| self.size(size)));
            let (sizes, from, to) = (
                self.pure(format!("tensor.from_elements {sizes} : {list}")),
                x.type_name(),
                tensor_type(&ty),
            );
            return self.pure_tensor(format!("tensor.reshape {x}({sizes}) : ({from}, {list}) -> {to}"), ty);
        }
        let [joined, split] = [(0, &own[..]), (1, shape)].map(|(side, shape)| {
            // A dim of size 1 goes with the run that follows it, or with the last.
            let ends = runs.iter().map(|run| run[side][run[side].len() - 1] + 1);
            let ends = Vec::from_iter(
                ends.take(runs.len().saturating_sub(1)).chain(runs.last().map(|_| shape.len())),
            );
            let groups = [0].into_iter().chain(ends.clone()).zip(ends).map(|(start, end)| start..end);
            let volumes = Vec::from_iter(groups.clone().map(|dims| shape[dims].iter().product::<Size>()));
            (listed(groups.map(|dims| format!("[{}]", listed(dims)))), volumes)
        });
        let mut x = x.clone();
        if own.len() != runs.len() {
            let ty = TensorType { dtype: x.ty.dtype, shape: joined.1 };
            let (from, to) = (x.type_name(), tensor_type(&ty));
            x = self.pure_tensor(format!("tensor.collapse_shape {x} [{}] : {from} into {to}", joined.0), ty);
        }
        x = self.cast(&x, &split.1);
        if shape.len() == runs.len() {
            return x;
        }
        let (ty, sizes) =
            (TensorType { dtype: x.ty.dtype, shape: shape.to_vec() }, listed(self.mixed_sizes(shape)));
        let (from, to) = (x.type_name(), tensor_type(&ty));
        self.pure_tensor(
            format!("tensor.expand_shape {x} [{}] output_shape [{sizes}] : {from} into {to}", split.0),
            ty,
        )
    }

    fn spelled(&mut self, Window { starts, sizes, steps }: &Window) -> String {
        format!("[{}] [{}] [{}]", listed(starts), listed(self.mixed_sizes(sizes)), listed(steps))
    }

    /// The shape is the window's, without any of its dims of size 1.
    pub(crate) fn extract_slice(&mut self, x: &Tensor, window: &Window, shape: &[Size]) -> Tensor {
        let (ty, window) = (TensorType { dtype: x.ty.dtype, shape: shape.to_vec() }, self.spelled(window));
        self.pure_tensor(
            format!("tensor.extract_slice {x}{window} : {} to {}", x.type_name(), tensor_type(&ty)),
            ty,
        )
    }

    pub(crate) fn insert_slice(&mut self, part: &Tensor, whole: &Tensor, window: &Window) -> Tensor {
        let (window, from, to) = (self.spelled(window), part.type_name(), whole.type_name());
        self.pure_tensor(
            format!("tensor.insert_slice {part} into {whole}{window} : {from} into {to}"),
            whole.ty.clone(),
        )
    }

    /// A step may be negative or zero.
    pub(crate) fn slice(&mut self, x: &Tensor, starts: &[Size], steps: &[i64], shape: &[Size]) -> Tensor {
        if steps.iter().all(|&step| step > 0) {
            let window =
                Window { starts: self.mixed_sizes(starts), sizes: shape.to_vec(), steps: steps.to_vec() };
            return self.extract_slice(x, &window, shape);
        }
        self.pick(x, shape, |this, at| {
            (0..at.len()).map(|dim| this.stepped(&starts[dim], [(&at[dim], steps[dim].into())])).collect()
        })
    }

    pub(crate) fn reverse(&mut self, x: &Tensor, is_reversed: &dyn Fn(usize) -> bool) -> Tensor {
        let dims = x.ty.shape.iter().enumerate();
        let (starts, steps): (Vec<_>, Vec<_>) =
            dims.map(|(dim, size)| if is_reversed(dim) { (size - 1, -1) } else { (Size::ZERO, 1) }).unzip();
        if steps.contains(&-1) { self.slice(x, &starts, &steps, &x.ty.shape) } else { x.clone() }
    }

    pub(crate) fn update_slice(
        &mut self,
        whole: &Tensor,
        part: &Tensor,
        starts: &[Size],
        steps: &[i64],
    ) -> Tensor {
        let part = self.reverse(part, &|dim| steps[dim] < 0);
        let lowest = |dim: usize| &starts[dim] + (&part.ty.shape[dim] - 1) * steps[dim].min(0);
        let window = Window {
            starts: self.mixed_sizes(&Vec::from_iter((0..starts.len()).map(lowest))),
            sizes: part.ty.shape.clone(),
            steps: steps.iter().map(|step| step.abs()).collect(),
        };
        self.insert_slice(&part, whole, &window)
    }

    pub(crate) fn concat(&mut self, pieces: &[Tensor], dim: usize, ty: &TensorType) -> Tensor {
        let alike = |piece: &Tensor| {
            let mut shape = ty.shape.clone();
            shape[dim] = piece.ty.shape[dim].clone();
            self.cast(piece, &shape)
        };
        let pieces = Vec::from_iter(pieces.iter().map(alike));
        let (types, result) = (listed(pieces.iter().map(Tensor::type_name)), tensor_type(ty));
        self.pure_tensor(
            format!("tensor.concat dim({dim}) {} : ({types}) -> {result}", listed(&pieces)),
            ty.clone(),
        )
    }

    pub(crate) fn pad(&mut self, x: &Tensor, starts: &[Size], fill: Literal, ty: &TensorType) -> Tensor {
        let after =
            Vec::from_iter((0..starts.len()).map(|dim| &ty.shape[dim] - &starts[dim] - &x.ty.shape[dim]));
        let [low, high] = [starts, &after].map(|widths| listed(self.mixed_sizes(widths)));
        let (value, padded) = (self.constant(fill), Tensor { name: self.fresh_name(), ty: ty.clone() });
        self.partial_line(&format!("{padded} = tensor.pad {x} low[{low}] high[{high}] {{"));
        let indices = listed(starts.iter().map(|_| format!("{}: index", self.fresh_name())));
        self.partial_line(&format!("^bb0({indices}):"));
        self.partial_line(&format!("  tensor.yield {value} : {}", element_type(ty.dtype)));
        self.line(&format!("}} : {} to {}", x.type_name(), padded.type_name()));
        padded
    }
}
