//! Pictures for models.

use crate::message::Image;
use crate::{Bytes, service};
use serde::{Deserialize, Serialize};

/// The largest file that is taken for a picture.
pub const MAX_FILE_BYTES: usize = 64 << 20;

/// Checks a picture, and scales it down to what every provider accepts. One that a provider refuses
/// would stay in the history, and break every later request.
#[derive(Serialize, Deserialize)]
pub struct Prepare {
    /// A PNG, JPEG, GIF or WebP file.
    pub file: Bytes,
}

service!(Prepare = "images/prepare" -> Image);
