//! Splits a stream of server-sent events.

use crate::models::code;
use crate::{Result, bail};

const MAX_EVENT_BYTES: usize = 64 << 20;
const MAX_STRAY_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Events {
    /// The start of a line whose end has yet to come.
    line: Vec<u8>,
    /// The data of the event so far.
    data: Vec<u8>,
    any_event: bool,
    /// The lines that are not part of any event.
    stray: Vec<u8>,
}

impl Events {
    /// Passes on the data of each event that these bytes complete. `None` is the end of the stream.
    pub fn feed(
        &mut self,
        bytes: Option<&[u8]>,
        mut accept: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let Some(mut bytes) = bytes else {
            // An event without its blank line counts only if it is whole.
            let line = std::mem::take(&mut self.line);
            self.add_line(&line, &mut accept)?;
            let whole = serde_json::from_slice::<serde::de::IgnoredAny>(&self.data).is_ok();
            return if whole || self.data == b"[DONE]" {
                self.add_line(b"", &mut accept)
            } else {
                Ok(())
            };
        };
        while let Some(end) = memchr::memchr(b'\n', bytes) {
            if self.line.is_empty() {
                self.add_line(&bytes[..end], &mut accept)?;
            } else {
                let mut line = std::mem::take(&mut self.line);
                line.extend_from_slice(&bytes[..end]);
                self.add_line(&line, &mut accept)?;
            }
            bytes = &bytes[end + 1..];
        }
        self.line.extend_from_slice(bytes);
        if self.line.len() + self.data.len() > MAX_EVENT_BYTES {
            bail!(code::MALFORMED_RESPONSE => "an event has over {} MiB", MAX_EVENT_BYTES >> 20);
        }
        Ok(())
    }

    fn add_line(
        &mut self,
        line: &[u8],
        accept: &mut impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_end();
        if let Some(data) = line.strip_prefix(b"data:") {
            // A gateway's keep-alive may have no blank line after it.
            if self.data.starts_with(b":") {
                self.data.clear();
            }
            if !self.data.is_empty() {
                self.data.push(b'\n');
            }
            self.data.extend_from_slice(data.trim_ascii_start());
            self.any_event = true;
        } else if line.is_empty() && !self.data.is_empty() {
            accept(&self.data)?;
            self.data.clear();
        } else if !self.any_event && !line.starts_with(b":") && self.stray.len() < MAX_STRAY_BYTES {
            self.stray.extend_from_slice(line);
        }
        Ok(())
    }

    /// The body, if it was not a stream of events at all.
    pub fn stray_text(&self) -> Option<String> {
        (!self.any_event && !self.stray.is_empty())
            .then(|| String::from_utf8_lossy(&self.stray).into_owned())
    }
}
