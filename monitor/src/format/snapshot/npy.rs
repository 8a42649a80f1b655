//! The element types of buffers, and NumPy's `.npy` files of one dimension.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use monitor_wire::lab::HEADER_BYTES;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    F64,
    F32,
    F16,
    Bf16,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Float(f64),
    Integer(i128),
}

impl std::fmt::Display for Dtype {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Dtype {
    /// NumPy's letter, and the bytes on the device.
    fn form(self) -> (char, usize) {
        match self {
            Self::F64 => ('f', 8),
            Self::F32 => ('f', 4),
            Self::F16 | Self::Bf16 => ('f', 2),
            Self::I8 => ('i', 1),
            Self::I16 => ('i', 2),
            Self::I32 => ('i', 4),
            Self::I64 => ('i', 8),
            Self::U8 => ('u', 1),
            Self::U16 => ('u', 2),
            Self::U32 => ('u', 4),
            Self::U64 => ('u', 8),
        }
    }

    pub fn bytes(self) -> usize {
        self.form().1
    }

    pub fn is_float(self) -> bool {
        self.form().0 == 'f'
    }

    /// The type in the file. NumPy has no bf16, and f32 holds every bf16 exactly.
    pub fn stored(self) -> Self {
        if self == Self::Bf16 { Self::F32 } else { self }
    }

    /// Reads one little-endian element, which must be all of `bytes`.
    #[inline]
    pub fn decode(self, bytes: &[u8]) -> Number {
        let bits = bytes
            .iter()
            .rev()
            .fold(0_u64, |bits, byte| bits << 8 | u64::from(*byte));
        let unused = 64 - 8 * bytes.len();
        match self {
            Self::F64 => Number::Float(f64::from_bits(bits)),
            Self::F32 => Number::Float(f32::from_bits(bits as u32).into()),
            Self::F16 => Number::Float(half::f16::from_bits(bits as u16).into()),
            Self::Bf16 => Number::Float(half::bf16::from_bits(bits as u16).into()),
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => {
                Number::Integer((((bits << unused) as i64) >> unused).into())
            }
            _ => Number::Integer(bits.into()),
        }
    }

    /// A JSON number with no more digits than the type has, or text for NaN and the infinities.
    pub fn to_json(self, number: Number) -> serde_json::Value {
        match number {
            Number::Integer(value) => {
                i64::try_from(value).map_or((value as u64).into(), Into::into)
            }
            Number::Float(value) if !value.is_finite() => value.to_string().into(),
            Number::Float(value) if self == Self::F64 => value.into(),
            Number::Float(value) => (value as f32).to_string().parse().unwrap_or(value).into(),
        }
    }

    /// The file's header, as `numpy.save` writes it.
    fn header(self, length: u64) -> Vec<u8> {
        let (letter, bytes) = self.stored().form();
        let order = if bytes == 1 { '|' } else { '<' };
        let text = format!(
            "{{'descr': '{order}{letter}{bytes}', 'fortran_order': False, 'shape': ({length},), }}"
        );
        [
            b"\x93NUMPY\x01\x00\x76\x00",
            format!("{text:117}\n").as_bytes(),
        ]
        .concat()
    }
}

/// Makes an array of the first `length` elements of a buffer that the lab library has written.
pub fn finish(path: &Path, dtype: Dtype, length: u64) -> std::io::Result<()> {
    let mut file = File::options().read(true).write(true).open(path)?;
    file.set_len(HEADER_BYTES + length * dtype.bytes() as u64)?;
    if dtype == Dtype::Bf16 {
        file.seek(SeekFrom::Start(HEADER_BYTES))?;
        std::fs::remove_file(path)?;
        let mut narrow = BufReader::new(file);
        let mut wide = BufWriter::new(File::create(path)?);
        // A bf16 is the upper half of an f32.
        let mut element = [0; 4];
        wide.seek(SeekFrom::Start(HEADER_BYTES))?;
        for _ in 0..length {
            narrow.read_exact(&mut element[2..])?;
            wide.write_all(&element)?;
        }
        file = wide.into_inner()?;
    }
    file.write_all_at(&dtype.header(length), 0)
}

/// Opens an array at its first element, if it is whole and what the manifest says.
pub fn open(path: &Path, dtype: Dtype, length: u64) -> Result<File> {
    let mut file = File::open(path)
        .with_context(|| format!("the snapshot is damaged: cannot open {}", path.display()))?;
    let found = file.metadata()?.len();
    let expected = length
        .saturating_mul(dtype.stored().bytes() as u64)
        .saturating_add(HEADER_BYTES);
    ensure!(
        found == expected,
        "the snapshot is damaged: {} has {found} bytes, and should have {expected}",
        path.display()
    );
    let mut header = [0; HEADER_BYTES as usize];
    file.read_exact(&mut header)?;
    ensure!(
        header[..] == dtype.header(length),
        "the snapshot is damaged: {} is not a NumPy array of {length} {}",
        path.display(),
        dtype.stored()
    );
    Ok(file)
}
