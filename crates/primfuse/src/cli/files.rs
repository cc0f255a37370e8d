//! Tensors in .npy, .npz and .safetensors files.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use npyz::{NpyFile, Order, TypeChar, WriterBuilder};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::{DType, Element, Tensor, View, f16};

/// In the order of `DType::ALL`.
const SAFETENSORS: [Dtype; 10] = {
    use Dtype::*;
    [BOOL, U8, I8, I16, I32, I64, F16, BF16, F32, F64]
};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Npy,
    Npz,
    Safetensors,
}

impl Format {
    pub fn of(path: &Path) -> io::Result<Self> {
        match path.extension().map(|own| own.to_string_lossy().to_lowercase()).as_deref() {
            Some("npy") => Ok(Self::Npy),
            Some("npz") => Ok(Self::Npz),
            Some("safetensors") => Ok(Self::Safetensors),
            _ => Err(io::Error::other(format!("{} must end in .npy, .npz or .safetensors", path.display()))),
        }
    }
}

/// The file's tensors. That of a .npy file has no name.
pub fn read(path: &Path) -> io::Result<Vec<(Option<String>, Tensor)>> {
    let format = Format::of(path)?;
    let tensors = || match format {
        Format::Npy => Ok(vec![(None, read_array(BufReader::new(File::open(path)?))?)]),
        Format::Npz => {
            let mut archive = ZipArchive::new(BufReader::new(File::open(path)?))?;
            let numbers = 0..archive.len();
            let member = |number| {
                let member = archive.by_index(number)?;
                let name = String::from_utf8_lossy(member.name_raw()).trim_end_matches(".npy").to_owned();
                Ok((Some(name), read_array(BufReader::new(member))?))
            };
            numbers.map(member).collect()
        }
        Format::Safetensors => {
            let bytes = fs::read(path)?;
            let tensor = |(name, view): (String, TensorView)| {
                let found = SAFETENSORS.iter().position(|&dtype| dtype == view.dtype());
                let dtype = found
                    .ok_or_else(|| io::Error::other(format!("primfuse has no dtype {}", view.dtype())))?;
                Ok((Some(name), Tensor::from_bytes(DType::ALL[dtype], view.shape(), view.data())?))
            };
            SafeTensors::deserialize(&bytes)
                .map_err(io::Error::other)?
                .tensors()
                .into_iter()
                .map(tensor)
                .collect()
        }
    };
    tensors().map_err(|error: io::Error| {
        let cause = if error.kind() == io::ErrorKind::UnexpectedEof {
            "it is truncated".into()
        } else {
            error.to_string()
        };
        io::Error::other(format!("cannot read {}: {cause}", path.display()))
    })
}

/// Calls a generic function for the dtypes that NumPy has.
macro_rules! for_numpy {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        match $dtype {
            DType::Bool => $function::<bool>($($argument),*),
            DType::U8 => $function::<u8>($($argument),*),
            DType::I8 => $function::<i8>($($argument),*),
            DType::I16 => $function::<i16>($($argument),*),
            DType::I32 => $function::<i32>($($argument),*),
            DType::I64 => $function::<i64>($($argument),*),
            DType::F16 => $function::<f16>($($argument),*),
            DType::BF16 | DType::F32 => $function::<f32>($($argument),*),
            DType::F64 => $function::<f64>($($argument),*),
        }
    };
}

fn read_array(reader: impl Read) -> io::Result<Tensor> {
    fn typed<T: Element + npyz::Deserialize>(file: NpyFile<impl Read>) -> io::Result<Tensor> {
        let shape: Vec<usize> = file.shape().iter().map(|&size| size as usize).collect();
        let strides: Vec<usize> = file.strides().iter().map(|&stride| stride as usize).collect();
        let (order, elements) = (file.order(), file.into_vec::<T>()?);
        View::new(&elements, &shape)?;
        let place = |number: usize| {
            let digits = shape.iter().zip(&strides).rev();
            digits
                .fold((number, 0), |(rest, place), (size, stride)| {
                    (rest / size, place + rest % size * stride)
                })
                .1
        };
        let elements = if order == Order::C {
            elements
        } else {
            (0..elements.len()).map(|n| elements[place(n)]).collect()
        };
        Ok(Tensor::new(elements, &shape)?)
    }
    let file = NpyFile::new(reader)?;
    let name = match file.dtype() {
        npyz::DType::Plain(own) if own.type_char() == TypeChar::Bool => "bool".into(),
        npyz::DType::Plain(own) => format!("{:?}{}", own.type_char(), 8 * own.size_field()).to_lowercase(),
        _ => String::new(),
    };
    let dtype = DType::ALL.into_iter().find(|dtype| dtype.name() == name);
    let dtype =
        dtype.ok_or_else(|| io::Error::other(format!("primfuse has no dtype {}", file.dtype().descr())))?;
    for_numpy!(dtype, typed(file))
}

fn write_array(writer: &mut dyn Write, tensor: &Tensor) -> io::Result<()> {
    fn typed<T: Element + npyz::AutoSerialize>(writer: &mut dyn Write, tensor: &Tensor) -> io::Result<()> {
        let shape: Vec<u64> = tensor.shape().iter().map(|&size| size as u64).collect();
        let mut file = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(writer).begin_nd()?;
        file.extend(tensor.as_slice::<T>()?.iter().copied())?;
        file.finish()
    }
    let widened = (tensor.dtype() == DType::BF16).then(|| tensor.clone().recast(DType::F32));
    for_numpy!(tensor.dtype(), typed(writer, widened.as_ref().unwrap_or(tensor)))
}

/// An older file stays as it is unless all goes well, and keeps its links and permissions.
pub fn replace(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> io::Result<()> {
    let attempt = || {
        let path = &fs::canonicalize(path).unwrap_or_else(|_| path.into());
        // Unlike a temporary file's, these permissions are the usual ones.
        let open = |path: &Path| File::options().write(true).create_new(true).open(path);
        let draft = tempfile::Builder::new().make_in(path.parent().unwrap_or(Path::new("")), open)?;
        if let Ok(older) = fs::metadata(path) {
            draft.as_file().set_permissions(older.permissions())?;
        }
        let mut file = BufWriter::new(draft.as_file());
        fill(&mut file)?;
        file.flush()?;
        drop(file);
        draft.persist(path).map(drop).map_err(|failure| failure.error)
    };
    attempt()
        .map_err(|error: io::Error| io::Error::other(format!("cannot write {}: {error}", path.display())))
}

/// A .npy file takes the first tensor.
pub fn write(path: &Path, tensors: &[(&str, &Tensor)]) -> io::Result<()> {
    let format = Format::of(path)?;
    replace(path, |mut file| {
        match format {
            Format::Npy => {
                tensors.iter().take(1).try_for_each(|(_, tensor)| write_array(&mut file, tensor))?
            }
            Format::Npz => {
                let mut archive = ZipWriter::new(&mut file);
                let options = SimpleFileOptions::default()
                    .compression_method(CompressionMethod::Stored)
                    .large_file(true);
                for (name, tensor) in tensors {
                    archive.start_file(format!("{name}.npy"), options)?;
                    let mut member = BufWriter::new(&mut archive);
                    write_array(&mut member, tensor).and(member.flush())?;
                }
                archive.finish()?;
            }
            Format::Safetensors => {
                let views = tensors.iter().map(|(name, tensor)| {
                    Ok((
                        name,
                        TensorView::new(
                            SAFETENSORS[tensor.dtype() as usize],
                            tensor.shape().into(),
                            tensor.as_bytes(),
                        )?,
                    ))
                });
                let bytes = views
                    .collect::<Result<Vec<_>, _>>()
                    .and_then(|views| safetensors::serialize(views, None));
                file.write_all(&bytes.map_err(io::Error::other)?)?;
            }
        }
        Ok(())
    })
}
