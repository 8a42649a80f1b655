//! A program written against the library crates of release 0.1.0. It names each of their public
//! modules, types, functions, constants, fields, variants and methods, and so stops compiling if
//! one goes away.
//!
//! Do not edit it to follow a rename: keep the old name in the crate, as a deprecated alias.
#![allow(deprecated, reason = "old names are what this program tests")]
#![allow(unused_imports, reason = "to import a path is to test it")]

/// Names the public fields of a struct.
macro_rules! fields {
    ($type:ty: $($field:tt),+) => {
        const _: fn(&$type) = |value| {
            $(let _ = value.$field;)+
        };
    };
}

/// Names the variants of an enum.
macro_rules! variants {
    ($type:ident: $($variant:ident),+) => {
        const _: fn(&$type) = |value| {
            $(let _ = matches!(value, $type::$variant { .. });)+
        };
    };
}

/// Names the methods and constants of a type.
macro_rules! items {
    ($type:ty: $($item:ident),+) => {
        const _: fn() = || {
            $(let _ = <$type>::$item;)+
        };
    };
}

mod collect;
mod core;
mod ebpf;
mod frames;
mod generic;
mod record_and_read;
mod vendor;
mod wire;
