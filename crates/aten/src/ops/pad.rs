//! Padding that reflects or repeats the edge. A negative width crops what the other side's padding gives.

use super::prelude::*;
use crate::shape::{is_empty, replaced};

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Reflect,
    Repeat,
}

/// The padding of one dim.
struct Margins {
    edge: Edge,
    extent: Size,
    added: [Size; 2],
    cropped: [Size; 2],
}

impl Margins {
    /// From the first padded dim to the last.
    fn of(x: Tensor, edge: Edge, rank: usize, padding: &[Size]) -> Result<Vec<Self>> {
        ensure!(padding.len() == 2 * rank, Runtime, "padding must have {} elements", 2 * rank);
        let fits = (rank + 1..=rank + 2).contains(&x.rank()) && !is_empty(&x.shape()[x.rank() - rank - 1..]);
        ensure!(
            fits,
            Runtime,
            "the input must have {} dims that are not empty, and perhaps a batch",
            rank + 1
        );
        let margins = |(widths, dim): (&[Size; 2], usize)| {
            let extent = x.size(dim);
            let inside = edge == Edge::Repeat || widths.iter().all(|width| width.less(&extent));
            ensure!(inside, Runtime, "the padding of dim {dim} must be less than its size");
            ensure!((&extent + &widths[0] + &widths[1]).exceeds(0), Runtime, "nothing is left of dim {dim}");
            let added = widths.clone().map(|width| if width.exceeds(0) { width } else { Size::ZERO });
            let cropped = [0, 1].map(|side| &added[side] - &widths[side]);
            Ok(Self { edge, extent, added, cropped })
        };
        padding.as_chunks::<2>().0.iter().rev().zip(x.rank() - rank..).map(margins).collect()
    }

    fn length(&self) -> Size {
        &self.extent + self.added.iter().sum::<Size>() - self.cropped.iter().sum::<Size>()
    }

    /// `count` positions from `start` on, as counted before cropping.
    fn positions(&self, start: &Size, count: Size) -> Tensor {
        Tensor::iota(index_dtype(&(&self.extent + self.added.iter().sum::<Size>())), count) + start
    }

    /// Where the elements at these positions come from.
    fn sources(&self, positions: Tensor) -> Tensor {
        let (positions, last) = (positions - &self.added[0], Tensor::from(&(&self.extent - 1)));
        match self.edge {
            Edge::Reflect => last - (positions.abs() - last).abs(),
            Edge::Repeat => positions.clamp(0, last),
        }
        .tabulated()
    }

    /// The positions in both margins.
    fn outside(&self) -> Tensor {
        let numbers = self.positions(&Size::ZERO, self.added.iter().sum());
        numbers.lt(&self.added[0]).select(numbers, numbers + &self.extent)
    }

    /// Pads the last dim by joining pieces, which keeps the middle of each row contiguous.
    fn joined(&self, x: Tensor) -> Tensor {
        let dim = x.rank() - 1;
        let margins = x.picked(dim, &[self.sources(self.outside())]);
        let before = margins.slice(dim, 0, &self.added[0], 1);
        let after = margins.slice(dim, &self.added[0], &self.added[1], 1);
        Tensor::concat(&[before, x, after], dim).slice(dim, &self.cropped[0], self.length(), 1)
    }
}

/// Adds the gradients of the margins, in `dim` and those after it, to the elements that they copy. Only the
/// innermost step copies the middle.
fn folded(grad: Tensor, dim: usize, margins: &[Margins]) -> Tensor {
    let Some((own, later)) = margins.split_first() else { return grad };
    let widths = |side: usize| replaced(&vec![Size::ZERO; grad.rank()], dim, &own.cropped[side]);
    let grad = grad.padded(&widths(0), &widths(1), 0.into());
    let middle = folded(grad.slice(dim, &own.added[0], &own.extent, 1), dim + 1, later);
    middle.added_at(
        dim,
        own.sources(own.outside()),
        folded(grad.picked(dim, &[own.outside()]), dim + 1, later),
    )
}

fn pad(x: Tensor, edge: Edge, rank: usize, padding: &[Size]) -> Result<Tensor> {
    let (margins, format) = (Margins::of(x, edge, rank, padding)?, x.layout().suggested_format());
    Promotion::Numbers.apply(x.dtype())?;
    let tables: Vec<Tensor> =
        margins.iter().map(|own| own.sources(own.positions(&own.cropped[0], own.length()))).collect();
    let padded = if format == MemoryFormat::Contiguous || x.rank() == rank + 1 {
        margins[rank - 1].joined(x.picked(x.rank() - rank, &tables[..rank - 1]))
    } else {
        x.picked(2, &tables)
    };
    padded.in_format(format)
}

fn pad_backward(grad: Tensor, x: Tensor, edge: Edge, rank: usize, padding: &[Size]) -> Result<Tensor> {
    let margins = Margins::of(x, edge, rank, padding)?;
    let shape: Vec<Size> =
        x.shape()[..x.rank() - rank].iter().cloned().chain(margins.iter().map(Margins::length)).collect();
    grad.check_like("grad_output", x.dtype(), &shape)?;
    let grad = grad.to(computed(Promotion::Floats.apply(x.dtype())?));
    let format = x.layout().suggested_format();
    let sums = match x.rank() - rank {
        2 => grad.arranged(format, |grad, first| folded(grad, first, &margins)),
        first => folded(grad, first, &margins),
    };
    sums.to(x.dtype()).in_format(format)
}

macro_rules! padding {
    ($($edge:ident $rank:literal $forward:ident $backward:ident),*) => {$(
        #[aten]
        fn $forward(x: Tensor, padding: Vec<Size>) -> Result<Tensor> {
            pad(x, Edge::$edge, $rank, &padding)
        }

        #[aten]
        fn $backward(grad_output: Tensor, x: Tensor, padding: Vec<Size>) -> Result<Tensor> {
            pad_backward(grad_output, x, Edge::$edge, $rank, &padding)
        }
    )*};
}

padding! {
    Reflect 1 reflection_pad1d reflection_pad1d_backward,
    Reflect 2 reflection_pad2d reflection_pad2d_backward,
    Reflect 3 reflection_pad3d reflection_pad3d_backward,
    Repeat 1 replication_pad1d replication_pad1d_backward,
    Repeat 2 replication_pad2d replication_pad2d_backward,
    Repeat 3 replication_pad3d replication_pad3d_backward
}
