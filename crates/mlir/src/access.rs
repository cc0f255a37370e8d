//! Sees through views, to the tensor that holds an element and the place where it does.

use std::fmt;

use primfuse_ir::{Graph, Guards, Prim, Size, Value};

use crate::rearrange::matching_runs;

/// A coordinate, in terms of the counters of some loops.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Affine {
    /// A loop's number, and what its counter is multiplied with.
    pub terms: Vec<(usize, i64)>,
    pub offset: i64,
}

impl Affine {
    pub fn counters(loops: impl IntoIterator<Item = usize>) -> Vec<Affine> {
        loops.into_iter().map(|own| Affine { terms: vec![(own, 1)], offset: 0 }).collect()
    }

    pub fn as_counter(&self) -> Option<usize> {
        if let ([(own, 1)], 0) = (&self.terms[..], self.offset) { Some(*own) } else { None }
    }

    fn plus(mut self, other: &Affine, factor: i64) -> Affine {
        self.terms.extend(other.terms.iter().map(|&(own, step)| (own, step * factor)));
        self.offset += other.offset * factor;
        self
    }
}

impl fmt::Display for Affine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |&(own, step): &(usize, i64)| {
            if step == 1 { format!("d{own}") } else { format!("d{own} * {step}") }
        };
        let offset = (self.offset != 0 || self.terms.is_empty()).then(|| self.offset.to_string());
        f.write_str(&Vec::from_iter(self.terms.iter().map(term).chain(offset)).join(" + "))
    }
}

/// Where each iteration of some loops finds its element of a value.
#[derive(Clone)]
pub(crate) struct Access {
    pub source: Value,
    pub index: Vec<Affine>,
}

impl Access {
    /// Of a value that has one dim for each loop.
    pub fn of(graph: &Graph, value: Value) -> Access {
        Access { source: value, index: Affine::counters(0..graph[value].shape.len()) }
    }

    pub fn follows(&self, own: usize) -> bool {
        self.index.iter().flat_map(|coordinate| &coordinate.terms).any(|term| term.0 == own)
    }

    /// Through the views after which each coordinate is still a counter or zero.
    pub fn plainly(mut self, graph: &Graph, guards: &Guards) -> Access {
        while let Some(next) = self.step(graph, guards, false) {
            self = next;
        }
        self
    }

    /// Through all views down to the first `Windows` and through that, if they allow it.
    pub fn through_windows(mut self, graph: &Graph, guards: &Guards) -> Option<Access> {
        loop {
            let is_last = matches!(graph.producer(self.source)?.prim, Prim::Windows(_));
            self = self.step(graph, guards, true)?;
            if is_last {
                return Some(self.plainly(graph, guards));
            }
        }
    }

    /// Through one view.
    pub fn step(&self, graph: &Graph, guards: &Guards, may_stride: bool) -> Option<Access> {
        let node = graph.producer(self.source).filter(|node| node.prim.is_view())?;
        let (from, to) = (&graph[node.operands[0]].shape, &graph[self.source].shape);
        let mut index = vec![Affine::default(); from.len()];
        match &node.prim {
            Prim::Broadcast => {
                for dim in (0..to.len()).filter(|&dim| from[dim] == to[dim] || guards.hint(&from[dim]) != 1) {
                    index[dim] = self.index[dim].clone();
                }
            }
            Prim::Transpose { permutation } => {
                permutation.iter().zip(&self.index).for_each(|(&dim, own)| index[dim] = own.clone());
            }
            Prim::Reshape => {
                for [whole, parts] in matching_runs(from, to)? {
                    let &[dim] = &whole[..] else { return None };
                    if parts.len() > 1 && !may_stride {
                        return None;
                    }
                    for (position, &part) in parts.iter().enumerate() {
                        let stride = parts[position + 1..].iter().map(|&inner| &to[inner]).product::<Size>();
                        index[dim] = index[dim].clone().plus(&self.index[part], stride.as_const()?);
                    }
                }
            }
            Prim::Slice { starts, steps } if may_stride => {
                for dim in 0..to.len() {
                    let start = Affine { terms: Vec::new(), offset: starts[dim].as_const()? };
                    index[dim] = start.plus(&self.index[dim], steps[dim]);
                }
            }
            Prim::Windows(windows) if may_stride => {
                index.clone_from_slice(&self.index[..from.len()]);
                for (window, within) in windows.iter().zip(&self.index[from.len()..]) {
                    let position = Affine::default().plus(&self.index[window.dim], window.step);
                    index[window.dim] = position.plus(within, window.dilation);
                }
            }
            _ => return None,
        }
        Some(Access { source: node.operands[0], index })
    }

    /// Whether linalg takes it as an indexing map: it goes forwards, and a plain counter covers its whole dim.
    pub fn is_map(&self, graph: &Graph, extents: &[Size]) -> bool {
        self.index.iter().zip(&graph[self.source].shape).all(|(coordinate, size)| {
            coordinate.terms.iter().all(|term| term.1 > 0)
                && coordinate.as_counter().is_none_or(|own| extents[own] == *size)
        })
    }
}
