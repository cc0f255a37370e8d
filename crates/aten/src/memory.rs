//! Which tensors share memory in eager, and what writing to one does to the others.
//!
//! A storage is known by its base, the tensor that was allocated. Values stay pure: a write gives the storage
//! new contents, and its other views are read from those when they are next used.

use std::cell::RefCell;

use primfuse_ir::{Coordinate, DType, Destination, Result, Size, Value};

use crate::error::{ensure, error};
use crate::layout::{self, Cut, Layout, MemoryFormat};
use crate::reinterpret::carrier;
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
    /// Each counts in elements of its own dtype.
    views: Vec<Layout>,
    /// The view that the contents are laid out as. It is the first, until that is reshaped or outgrown.
    base: u32,
}

impl Storage {
    fn add_view(&mut self, layout: Layout) -> u32 {
        self.views.push(layout);
        self.views.len() as u32 - 1
    }

    /// Makes every view stale, and gives the new version.
    fn renew(&mut self, contents: Value) -> u32 {
        (self.contents, self.version) = (contents, self.version + 1);
        self.version
    }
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
        STORAGES
            .with_borrow_mut(|all| all.push(Storage { contents, version: 0, input, origin, views, base: 0 }));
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
        let (origin, contents) =
            with_storage(self.placed(), |storage| (storage.origin.clone(), storage.contents));
        (origin * contents.dtype().bytes() as i64).floor_div(self.dtype().bytes() as i64)
            + self.layout().offset
    }

    /// A view of this tensor's storage. `elements` are what lies at those strides and that offset.
    pub fn view(self, elements: Tensor, strides: Vec<Size>, offset: Size) -> Tensor {
        let (address, layout) = (self.placed(), Layout { shape: elements.shape(), strides, offset });
        let view = with_storage(address, |storage| storage.add_view(layout));
        Tensor::at(elements.value(), Address { view, ..address })
    }

    /// The view of whatever lies at `layout` in this tensor's storage.
    pub fn view_at(self, layout: Layout) -> Result<Tensor> {
        let base = self.base();
        Ok(base.view(base.read_as(self.dtype(), &layout)?, layout.strides, layout.offset))
    }

    /// The view from this tensor's first element on. The storage grows to hold it, by zeros.
    pub fn resized(self, shape: Vec<Size>, strides: Vec<Size>) -> Result<Tensor> {
        let (base, layout) = (self.base(), Layout { shape, strides, offset: self.layout().offset });
        let bytes = (&layout.offset + layout.span()) * self.dtype().bytes() as i64;
        let (own, length) = (base.layout(), bytes.ceil_div(base.dtype().bytes() as i64));
        if !is_empty(&layout.shape) && length.exceeds(own.span()) {
            ensure!(!self.is_in_an_input(), Unsupported, "an input's memory cannot grow");
            let grown = base.flat()?.padded(&[Size::ZERO], &[&length - own.span()], 0.into()).value();
            with_storage(base.placed(), |storage| {
                storage.base = storage.add_view(Layout::new(vec![length], vec![Size::ONE]));
                storage.renew(grown);
            });
        }
        self.view_at(layout)
    }

    /// Gives this tensor the layout of another view of its storage, for all who hold it.
    pub fn rebind(self, view: Tensor) -> Result<Tensor> {
        let (address, own, layout) = (self.placed(), self.layout(), view.layout());
        if layout.same_as(&own) {
            return Ok(self);
        }
        ensure!(
            address.view > 0 || !self.is_in_an_input(),
            Unsupported,
            "an input's sizes and strides cannot change"
        );
        let version = with_storage(address, |storage| {
            if storage.base == address.view {
                storage.base = storage.add_view(own);
            }
            storage.views[address.view as usize] = layout;
            storage.renew(storage.contents)
        });
        Ok(Tensor::at(view.value(), Address { version, ..address }))
    }

    fn is_in_an_input(self) -> bool {
        with_storage(self.placed(), |storage| storage.input.is_some())
    }

    /// The base of the storage, with its present contents.
    fn base(self) -> Tensor {
        let address = self.placed();
        let (contents, view, version) =
            with_storage(address, |storage| (storage.contents, storage.base, storage.version));
        Tensor::at(contents, Address { view, version, ..address })
    }

    /// The same view of a copy of the storage.
    pub fn with_copied_storage(self) -> Tensor {
        let (base, Layout { strides, offset, .. }) = (self.base(), self.layout());
        let copy = base.replacing(base);
        let is_base = base.placed().view == self.placed().view;
        if is_base { copy } else { copy.view(self, strides, offset) }
    }

    /// The tensor as it is after all writes so far.
    pub fn refreshed(self) -> Result<Tensor> {
        let Some(address) = self.address() else { return Ok(self) };
        let version = with_storage(address, |storage| storage.version);
        if version == address.version {
            return Ok(self);
        }
        let elements = self.base().read_as(self.dtype(), &self.layout())?;
        Ok(Tensor::at(elements.value(), Address { version, ..address }))
    }

    /// Stores `elements`, which have this tensor's shape and dtype.
    pub fn overwrite(self, elements: Tensor) -> Result<Tensor> {
        let layout = self.layout();
        // Where elements coincide, eager's updates see each other. A stride of 0 is an error of its own.
        ensure!(
            layout.is_nested() || layout.is_expanded(),
            Unsupported,
            "elements of the written-to tensor may overlap"
        );
        let (address, elements) = (self.placed(), elements.reshape(&layout.shape));
        let version = self.store(&layout, elements)?;
        Ok(Tensor::at(elements.value(), Address { version, ..address }))
    }

    /// Stores `elements` at `layout` in this tensor's storage, and gives its new version. Later ones win.
    pub fn store(self, layout: &Layout, elements: Tensor) -> Result<u32> {
        ensure!(
            !layout.is_expanded(),
            Runtime,
            "more than one element of the written-to tensor refers to a single memory location"
        );
        let base = self.base();
        let contents = if elements.dtype() == base.dtype() {
            base.written(layout, elements)?
        } else {
            let bits = carrier(elements.dtype());
            let written = base
                .retyped(bits)?
                .written(layout, elements.reinterpreted(bits))?
                .reinterpreted(base.dtype());
            if bits.bytes() == base.dtype().bytes() {
                written
            } else {
                written.slice(0, 0, base.numel(), 1).out_of_memory_order(&base.layout())
            }
        };
        let contents = contents.value();
        Ok(with_storage(base.placed(), |storage| storage.renew(contents)))
    }

    /// A base's memory as a vector.
    fn flat(self) -> Result<Tensor> {
        let own = self.layout();
        ensure!(own.is_dense(), Unsupported, "the memory between the tensor's elements is unknown");
        Ok(self.in_memory_order(&own))
    }

    fn in_memory_order(self, layout: &Layout) -> Tensor {
        self.permute(&layout.outermost_first()).reshape(&[self.numel()])
    }

    fn out_of_memory_order(self, layout: &Layout) -> Tensor {
        let order = layout.outermost_first();
        self.reshape(&permuted(&layout.shape, &order)).unpermute(&order)
    }

    /// A base's bytes as a base of another dtype.
    fn retyped(self, dtype: DType) -> Result<Tensor> {
        if dtype.bytes() == self.dtype().bytes() {
            return Ok(self.reinterpreted(dtype).with_strides(self.layout().strides));
        }
        let group = (dtype.bytes() / self.dtype().bytes()).max(1) as i64;
        let whole = self.flat()?.padded(&[Size::ZERO], &[(-&self.numel()).modulo(group)], 0.into());
        Ok(whole.reinterpreted(dtype).contiguous())
    }

    /// Where the elements at `layout` are among this base's, taken in memory order.
    fn find(self, layout: &Layout) -> Result<Layout> {
        layout.among(&self.layout()).ok_or_else(|| {
            let (shape, strides) = (hints(&layout.shape), hints(&layout.strides));
            error!(Unsupported, "size {shape:?} with strides {strides:?} may reach memory outside the tensor")
        })
    }

    /// The elements of this dtype at `layout` in this base.
    fn read_as(self, dtype: DType, layout: &Layout) -> Result<Tensor> {
        if is_empty(&layout.shape) {
            return Ok(Tensor::full(0, dtype, &layout.shape));
        }
        let base = if dtype == self.dtype() { self } else { self.retyped(dtype)? };
        let own = base.layout();
        if layout.same_as(&own) {
            return Ok(base);
        }
        let Layout { shape, strides, offset } = base.find(layout)?;
        Ok(base.in_memory_order(&own).value().strided(&shape, &strides, offset).into())
    }

    /// This base's elements, after `elements` are stored at `layout`.
    fn written(self, layout: &Layout, elements: Tensor) -> Result<Tensor> {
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
        let (flat, found) = (self.in_memory_order(&own), self.find(layout)?);
        let flat = if found.is_dense() {
            flat.spliced(0, found.offset.clone(), 1, elements.in_memory_order(&found))
        } else {
            let order = layout.outermost_first();
            let addresses = addresses(&found).permute(&order);
            flat.scatter(elements.permute(&order), &[Coordinate::Operand(1)], &[addresses], None)
        };
        Ok(flat.out_of_memory_order(&own))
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
        let Storage { contents, input, mut views, base: whole, .. } =
            with_storage(address, |storage| storage.clone());
        let base = match (input, self.by_storage.get(&address.storage)) {
            (Some(number), _) => Base::Input(number),
            (None, Some(&result)) => Base::Result(result),
            (None, None) => {
                let result = self
                    .push(contents, Destination::Fresh { strides: views[whole as usize].strides.clone() });
                self.by_storage.insert(address.storage, result);
                Base::Result(result)
            }
        };
        let Layout { shape, strides, offset } = views.swap_remove(address.view as usize);
        if address.view == whole {
            Output::Whole(base)
        } else {
            Output::View { base, dtype: tensor.dtype(), shape, strides, offset }
        }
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
