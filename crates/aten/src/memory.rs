//! Which tensors share memory in eager, and what writing to one does to the others.
//!
//! A storage is known by its base, the tensor that was allocated. Values stay pure: a write gives the storage
//! new contents, and its other views are read from those when they are next used.

use std::cell::RefCell;

use primfuse_ir::{Coordinate, DType, Destination, Result, Size, Value};

use crate::error::ensure;
use crate::layout::{self, Cut, Layout, MemoryFormat};
use crate::shape::{Ask, hints, is_empty, permuted};
use crate::tensor::{Place, Tensor};
use crate::{Base, Output};

/// A tensor's identity in memory, and which contents of its storage it shows.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    storage: u32,
    view: u32,
    version: u32,
}

#[derive(Clone)]
struct Storage {
    contents: Value,
    version: u32,
    input: Option<usize>,
    /// Eager's storage offset of the base. An input's is taken to be 0.
    origin: Size,
    /// The first is the base.
    views: Vec<Layout>,
}

thread_local! {
    static STORAGES: RefCell<Vec<Storage>> = const { RefCell::new(Vec::new()) };
}

pub fn reset() {
    STORAGES.take();
}

/// A moment to compare with, in [`Tensor::is_newer_than`].
pub fn mark() -> u32 {
    STORAGES.with_borrow(|storages| storages.len() as u32)
}

fn with_storage<T>(address: Address, action: impl FnOnce(&mut Storage) -> T) -> T {
    STORAGES.with_borrow_mut(|storages| action(&mut storages[address.storage as usize]))
}

impl Tensor {
    fn allocate(self, strides: Vec<Size>, input: Option<usize>, origin: Size) -> Tensor {
        let (contents, address) = (self.value(), Address { storage: mark(), view: 0, version: 0 });
        let views = vec![Layout::new(self.shape(), strides)];
        STORAGES.with_borrow_mut(|all| all.push(Storage { contents, version: 0, input, origin, views }));
        Tensor::at(contents, address)
    }

    pub fn into_input(self, number: usize, strides: Vec<Size>) -> Tensor {
        self.allocate(strides, Some(number), Size::ZERO)
    }

    /// These elements in new memory. No two may share an address.
    pub fn with_strides(self, strides: Vec<Size>) -> Tensor {
        self.allocate(strides, None, Size::ZERO)
    }

    pub fn contiguous(self) -> Tensor {
        self.with_strides(layout::contiguous(&self.shape()))
    }

    pub fn in_format(self, format: MemoryFormat) -> Result<Tensor> {
        Ok(self.with_strides(format.strides(&self.shape())?))
    }

    /// These elements in new memory, laid out as `empty_like(other)` is.
    pub fn like(self, other: Tensor) -> Tensor {
        self.with_strides(other.layout().preserved())
    }

    /// These elements in new memory, laid out as the result of a pointwise operator on the operands is.
    pub fn like_result_of(self, operands: &[Tensor]) -> Tensor {
        let layouts: Vec<Layout> = operands.iter().map(|operand| operand.layout()).collect();
        self.with_strides(layout::elementwise(&self.shape(), &layouts))
    }

    /// These elements in place of `other`'s, in a copy of its storage.
    pub fn replacing(self, other: Tensor) -> Tensor {
        let layout = other.layout();
        if layout.is_nested() {
            self.allocate(layout.strides, None, other.storage_offset())
        } else {
            self.like(other)
        }
    }

    fn address(self) -> Option<Address> {
        match self.place() {
            Place::Memory(address) => Some(address),
            Place::Number | Place::Temporary => None,
        }
    }

    /// The address, allocating contiguous memory for a tensor that has none.
    fn placed(self) -> Address {
        self.address().unwrap_or_else(|| self.contiguous().placed())
    }

    pub fn is_in_memory(self) -> bool {
        self.address().is_some()
    }

    /// Whether the tensor is in memory that was allocated after the mark.
    pub fn is_newer_than(self, mark: u32) -> bool {
        self.address().is_some_and(|address| address.storage >= mark)
    }

    pub fn layout(self) -> Layout {
        match self.address() {
            Some(address) => with_storage(address, |storage| storage.views[address.view as usize].clone()),
            None => Layout::new(self.shape(), layout::contiguous(&self.shape())),
        }
    }

    pub fn storage_offset(self) -> Size {
        with_storage(self.placed(), |storage| storage.origin.clone()) + self.layout().offset
    }

    /// A view of this tensor's storage. `elements` are what lies at those strides and that offset.
    pub fn view(self, elements: Tensor, strides: Vec<Size>, offset: Size) -> Tensor {
        let (address, layout) = (self.placed(), Layout { shape: elements.shape(), strides, offset });
        let view = with_storage(address, |storage| {
            storage.views.push(layout);
            storage.views.len() as u32 - 1
        });
        Tensor::at(elements.value(), Address { view, ..address })
    }

    /// The base of the storage, with its present contents.
    pub fn base(self) -> Tensor {
        let address = self.placed();
        let (contents, version) = with_storage(address, |storage| (storage.contents, storage.version));
        Tensor::at(contents, Address { view: 0, version, ..address })
    }

    /// The tensor as it is after all writes so far.
    pub fn refreshed(self) -> Result<Tensor> {
        let Some(address) = self.address() else { return Ok(self) };
        let version = with_storage(address, |storage| storage.version);
        if version == address.version {
            return Ok(self);
        }
        Ok(Tensor::at(self.base().read(&self.layout())?.value(), Address { version, ..address }))
    }

    /// Stores `elements`, which have this tensor's shape and dtype.
    pub fn overwrite(self, elements: Tensor) -> Result<Tensor> {
        let (address, layout) = (self.placed(), self.layout());
        ensure!(
            !layout.is_expanded(),
            Runtime,
            "more than one element of the written-to tensor refers to a single memory location"
        );
        let elements = elements.reshape(&layout.shape);
        let contents = self.base().written(&layout, elements)?.value();
        let version = with_storage(address, |storage| {
            (storage.contents, storage.version) = (contents, storage.version + 1);
            storage.version
        });
        Ok(Tensor::at(elements.value(), Address { version, ..address }))
    }

    /// A base's memory as a vector, which has to hold all of `layout`.
    fn flat(self, layout: &Layout) -> Result<Tensor> {
        let own = self.layout();
        ensure!(
            own.is_dense()
                && !layout.offset.less(0)
                && !(&layout.offset + layout.span()).exceeds(self.numel()),
            Unsupported,
            "size {:?} with strides {:?} may reach memory outside the tensor",
            hints(&layout.shape),
            hints(&layout.strides)
        );
        Ok(self.in_memory_order(&own))
    }

    fn in_memory_order(self, layout: &Layout) -> Tensor {
        self.permute(&layout.outermost_first()).reshape(&[self.numel()])
    }

    /// The elements at `layout` in this base.
    pub fn read(self, layout: &Layout) -> Result<Tensor> {
        if is_empty(&layout.shape) {
            return Ok(Tensor::full(0, self.dtype(), &layout.shape));
        }
        if layout.same_as(&self.layout()) {
            return Ok(self);
        }
        Ok(self.flat(layout)?.value().strided(&layout.shape, &layout.strides, layout.offset.clone()).into())
    }

    /// This base's elements, after `elements` are stored at `layout`.
    pub fn written(self, layout: &Layout, elements: Tensor) -> Result<Tensor> {
        ensure!(layout.is_nested(), Unsupported, "elements of the written-to tensor may overlap");
        let own = self.layout();
        if is_empty(&layout.shape) {
            return Ok(self);
        }
        if layout.same_as(&own) {
            return Ok(elements.reshape(&own.shape));
        }
        if let Some(Cut { dims, shape, starts, steps }) = layout.cut_from(&own) {
            let long = elements.in_memory_order(layout).reshape(&permuted(&shape, &dims));
            return Ok(self.updated(long.unpermute(&dims), &starts, &steps));
        }
        let flat = self.flat(layout)?;
        let flat = if layout.is_dense() {
            flat.spliced(0, layout.offset.clone(), 1, elements.in_memory_order(layout))
        } else {
            flat.scatter(elements, &[Coordinate::Operand(1)], &[addresses(layout)], None)
        };
        let order = own.outermost_first();
        Ok(flat.reshape(&permuted(&own.shape, &order)).unpermute(&order))
    }
}

fn addresses(layout: &Layout) -> Tensor {
    let rank = layout.shape.len();
    let term = |dim: usize| {
        Tensor::iota(DType::I64, layout.shape[dim].clone()).along(dim, rank) * &layout.strides[dim]
    };
    (0..rank).fold(Tensor::from(&layout.offset), |sum, dim| sum + term(dim))
}

/// The program's results, gathered as the graph's outputs ask for them.
#[derive(Default)]
pub struct Results {
    pub values: Vec<Value>,
    pub destinations: Vec<Destination>,
    by_storage: rustc_hash::FxHashMap<u32, usize>,
}

impl Results {
    pub fn push(&mut self, value: Value, destination: Destination) -> usize {
        self.values.push(value);
        self.destinations.push(destination);
        self.values.len() - 1
    }

    pub fn output(&mut self, tensor: Tensor) -> Output {
        let address = tensor.placed();
        let Storage { contents, input, mut views, .. } = with_storage(address, |storage| storage.clone());
        let base = match (input, self.by_storage.get(&address.storage)) {
            (Some(number), _) => Base::Input(number),
            (None, Some(&result)) => Base::Result(result),
            (None, None) => {
                let result = self.push(contents, Destination::Fresh { strides: views[0].strides.clone() });
                self.by_storage.insert(address.storage, result);
                Base::Result(result)
            }
        };
        let Layout { shape, strides, offset } = views.swap_remove(address.view as usize);
        if address.view == 0 { Output::Whole(base) } else { Output::View { base, shape, strides, offset } }
    }

    /// Stores the input's final contents over the program's parameter, if they have changed.
    pub fn write_back(&mut self, input: Tensor, parameter: usize) -> Result<()> {
        let base = input.base();
        if base.value() != input.value() {
            ensure!(base.layout().is_nested(), Unsupported, "elements of a written-to input may overlap");
            self.push(base.value(), Destination::Input(parameter));
        }
        Ok(())
    }
}
