//! Released names that the workspace itself does not use. They are kept for other programs.

use crate::ArgumentLayout;

/// The released name of [`ArgumentLayout`].
#[deprecated(note = "use `ArgumentLayout`")]
pub type Recipe = ArgumentLayout;
