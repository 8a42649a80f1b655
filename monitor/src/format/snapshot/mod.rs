//! The folder that `monitor snapshot` writes and `monitor compare` reads: a manifest, and a NumPy
//! file for each buffer.

pub mod manifest;
pub mod npy;
pub mod text;
