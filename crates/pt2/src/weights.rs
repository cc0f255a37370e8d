//! Parameters, buffers and constants: views of the raw storages in the file.

use std::ops::Range;

use primfuse_aten::MAX_RANK;
use primfuse_ir::{DType, Extents, Result};
use rustc_hash::FxHashMap;

use crate::archive::{Archive, Mapped, parse};
use crate::schema::{Payload, PayloadConfig, STRIDED, SymInt};
use crate::{damaged, unsupported};

#[derive(Clone, Debug)]
pub struct Weight {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
    /// Otherwise it is a constant, or a buffer that does not persist.
    pub is_in_state_dict: bool,
    /// Tied weights have the same.
    pub storage: Mapped,
    /// From its first element to the end of its last, within the storage.
    pub bytes: Range<usize>,
}

impl Weight {
    fn is_same_as(&self, other: &Weight) -> bool {
        let identity = |own: &Weight| (own.storage.as_ptr(), own.bytes.clone(), own.dtype);
        identity(self) == identity(other) && self.shape == other.shape && self.strides == other.strides
    }
}

/// The distinct weights, and for each name the number of its own.
pub fn read(archive: &Archive, model: &str, names: &[&str]) -> Result<(Vec<Weight>, Vec<usize>)> {
    let folders = ["weights", "constants"];
    let files = folders.map(|folder| format!("data/{folder}/{model}_{folder}_config.json"));
    let texts = [archive.entry(&files[0])?, archive.entry(&files[1])?];
    let configs: [PayloadConfig; 2] = [parse(&files[0], &texts[0])?, parse(&files[1], &texts[1])?];

    let (mut weights, mut numbers) = (Vec::<Weight>::new(), Vec::new());
    let mut by_start: FxHashMap<*const u8, usize> = FxHashMap::default();
    for &name in names {
        let mut found =
            folders.iter().zip(&configs).filter_map(|(folder, own)| Some((folder, own.config.get(name)?)));
        let (folder, payload) =
            found.next().ok_or_else(|| damaged(format!("the weight {name} is missing")))?;
        let storage = archive.entry(&format!("data/{folder}/{}", payload.path_name))?;
        let weight = weight(name, payload, storage, *folder == "weights")?;
        let earlier = *by_start.entry(weight.storage[weight.bytes.clone()].as_ptr()).or_insert(weights.len());
        if weights.get(earlier).is_some_and(|own| own.is_same_as(&weight)) {
            numbers.push(earlier);
        } else {
            numbers.push(weights.len());
            weights.push(weight);
        }
    }
    Ok((weights, numbers))
}

fn weight(name: &str, payload: &Payload, storage: Mapped, is_in_state_dict: bool) -> Result<Weight> {
    let Some(meta) =
        payload.tensor_meta.as_ref().filter(|meta| !payload.use_pickle && meta.layout == STRIDED)
    else {
        return Err(unsupported(format!(
            "the weight {name} is pickled or sparse, and primfuse never unpickles. Export with plain, dense tensors"
        )));
    };
    let invalid = || damaged(format!("the weight {name} has invalid sizes or strides"));
    let count =
        |size: &SymInt| if let SymInt::AsInt(count @ 0..) = size { Ok(*count) } else { Err(invalid()) };
    let counts = |sizes: &[SymInt]| sizes.iter().map(count).collect::<Result<Vec<i64>>>();
    let (dtype, shape, strides) = (meta.dtype.dtype()?, counts(&meta.sizes)?, counts(&meta.strides)?);
    if shape.len() != strides.len()
        || shape.len() > MAX_RANK
        || Extents::check_product(shape.clone()).is_err()
    {
        return Err(invalid());
    }
    let (first, width) = (i128::from(count(&meta.storage_offset)?), dtype.bytes() as i128);
    let reach: i128 =
        shape.iter().zip(&strides).map(|(&size, &stride)| i128::from(size - 1) * i128::from(stride)).sum();
    let bytes = if shape.contains(&0) { 0..0 } else { first * width..(first + reach + 1) * width };
    if bytes.end > storage.len() as i128 {
        let (needed, present) = (bytes.end, storage.len());
        return Err(match present {
            0 => unsupported(format!(
                "the weight {name} has no data. Export with real tensors, not meta or fake ones"
            )),
            _ => damaged(format!("the weight {name} needs {needed} bytes by its strides, but has {present}")),
        });
    }
    Ok(Weight {
        name: name.into(),
        dtype,
        shape,
        strides,
        is_in_state_dict,
        storage,
        bytes: bytes.start as usize..bytes.end as usize,
    })
}
