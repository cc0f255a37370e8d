//! `linalg.generic`.

use primfuse_ir::{DType, Elementwise, Size, TensorType};

use crate::access::Affine;
use crate::function::typed;
use crate::scalar::{Scalar, typed_scalars};
use crate::syntax::listed;
use crate::{Function, Tensor};

/// Some loops, and the tensors that they read.
#[derive(Default)]
pub(crate) struct Loops {
    pub extents: Vec<Size>,
    pub reduced: Vec<usize>,
    pub inputs: Vec<(Tensor, Vec<Affine>)>,
}

impl Loops {
    pub fn over(extents: &[Size]) -> Self {
        Self { extents: extents.to_vec(), ..Self::default() }
    }

    /// Over tensors of one shape.
    pub fn along(tensors: &[Tensor]) -> Self {
        let extents = &tensors[0].ty.shape;
        let inputs = tensors.iter().map(|tensor| (tensor.clone(), Affine::counters(0..extents.len())));
        Self { inputs: inputs.collect(), ..Self::over(extents) }
    }
}

impl Function<'_> {
    /// The outputs have the dims that are not reduced. The body gets an element of each input and of each output.
    pub(crate) fn generic(
        &mut self,
        Loops { extents, reduced, mut inputs }: Loops,
        outputs: &[Tensor],
        body: impl FnOnce(&mut Self, &[Scalar], &[Scalar]) -> Vec<Scalar>,
    ) -> Vec<Tensor> {
        // A loop's extent is that of some operand's dim. As in linalg's pooling, one is made up where none is there.
        let is_told =
            |own: &&usize| inputs.iter().flat_map(|input| &input.1).any(|at| at.as_counter() == Some(**own));
        let untold = Vec::from_iter(reduced.iter().filter(|own| !is_told(own)).copied());
        if !untold.is_empty() {
            let shape = untold.iter().map(|&own| extents[own].clone()).collect();
            inputs.push((self.empty(&TensorType { dtype: DType::F32, shape }), Affine::counters(untold)));
        }
        let loops = 0..extents.len();
        let kept = Affine::counters(loops.clone().filter(|own| !reduced.contains(own)));
        let counters = listed(Affine::counters(loops.clone()));
        let indices = inputs.iter().map(|input| &input.1).chain(outputs.iter().map(|_| &kept));
        let maps = listed(indices.map(|index| format!("affine_map<({counters}) -> ({})>", listed(index))));
        let kinds =
            listed(loops.map(|own| if reduced.contains(&own) { "\"reduction\"" } else { "\"parallel\"" }));
        let inputs = Vec::from_iter(inputs.into_iter().map(|input| input.0));
        let ins = if inputs.is_empty() { String::new() } else { format!("ins({}) ", typed(&inputs)) };

        let results = self.fresh_tensors(outputs.iter().map(|output| output.ty.clone()));
        let element = |tensor: &Tensor| Scalar::new(self.fresh_name(), tensor.ty.dtype);
        let elements = Vec::from_iter(inputs.iter().chain(outputs).map(element));
        let parameters = listed(elements.iter().map(|own| format!("{own}: {}", own.type_name())));
        let names = listed(&results);
        self.partial_line(&format!(
            "{names} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
        ));
        self.partial_line(&format!("    {ins}outs({}) {{", typed(outputs)));
        self.partial_line(&format!("^bb0({parameters}):"));
        self.scalar_depth += 1;
        self.region(|this| {
            let yielded = body(this, &elements[..inputs.len()], &elements[inputs.len()..]);
            this.line(&format!("linalg.yield {}", typed_scalars(&yielded)));
        });
        self.scalar_depth -= 1;
        self.line(&format!("}} -> ({})", listed(results.iter().map(Tensor::type_name))));
        results
    }

    /// The counter of one of the loops whose body is being written.
    pub(crate) fn counter(&mut self, own: usize) -> String {
        self.pure(format!("linalg.index {own} : index"))
    }

    /// A function with one result, of tensors of one shape.
    pub(crate) fn map(&mut self, op: &Elementwise, operands: &[Tensor], dtype: DType) -> Tensor {
        let empty = self.empty(&TensorType { dtype, shape: operands[0].ty.shape.clone() });
        self.generic(Loops::along(operands), &[empty], |this, elements, _| this.apply(op, elements)).remove(0)
    }

    /// `place` takes the coordinates of an element of the result to those in the source.
    pub(crate) fn pick(
        &mut self,
        source: &Tensor,
        shape: &[Size],
        place: impl FnOnce(&mut Self, &[String]) -> Vec<String>,
    ) -> Tensor {
        let empty = self.empty(&TensorType { dtype: source.ty.dtype, shape: shape.to_vec() });
        let body = |this: &mut Self, _: &[Scalar], _: &[Scalar]| {
            let counters = Vec::from_iter((0..shape.len()).map(|own| this.counter(own)));
            let indices = place(this, &counters);
            vec![this.extract(source, &indices)]
        };
        self.generic(Loops::over(shape), &[empty], body).remove(0)
    }

    /// An int64 as an index below the extent.
    pub(crate) fn clamped(&mut self, position: &Scalar, extent: &Size) -> String {
        let (index, first, last) =
            (self.index_of(position), self.size(&Size::ZERO), self.size(&(extent - 1)));
        let index = self.on_indices("maxsi", &index, &first);
        self.on_indices("minsi", &index, &last)
    }
}
