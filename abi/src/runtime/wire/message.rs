//! Typed values as JSON, with raw bytes and descriptors beside it.

use super::Bytes;
use crate::{Error, Result, code};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::cell::RefCell;
use std::fs::File;
use std::ops::Deref;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

/// An open file, pipe or socket that can travel in a message, also to a child process.
#[derive(Clone, Debug)]
pub struct Descriptor(Arc<File>);

impl<T: Into<OwnedFd>> From<T> for Descriptor {
    fn from(open: T) -> Self {
        Self(Arc::new(open.into().into()))
    }
}

impl Descriptor {
    /// Decides whether reads and writes wait, for everyone who shares the open file.
    pub fn set_blocking(&self, blocks: bool) -> std::io::Result<()> {
        // The standard library has this only for sockets, and it works on any file.
        std::os::unix::net::UnixStream::from(OwnedFd::from(self.try_clone()?))
            .set_nonblocking(!blocks)
    }

    /// The same, with reads and writes that do not wait.
    pub fn nonblocking(self) -> std::io::Result<Self> {
        self.set_blocking(false).map(|()| self)
    }
}

impl AsRawFd for Descriptor {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl Deref for Descriptor {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

#[derive(Clone, Default)]
pub struct Message {
    pub json: Bytes,
    pub blobs: Vec<Bytes>,
    pub descriptors: Vec<Descriptor>,
}

type Attachments = (Vec<Bytes>, Vec<Descriptor>);

thread_local! {
    /// Serde has no side channel, so the attachments of the message in hand wait here.
    static ATTACHED: RefCell<Option<Attachments>> = const { RefCell::new(None) };
}

impl Message {
    pub fn json(json: impl Into<Bytes>) -> Self {
        Self { json: json.into(), ..Self::default() }
    }

    pub fn encode(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        let mut message = Self::default();
        // Most messages fit, so that they are not moved as they grow.
        let mut json = Vec::with_capacity(512);
        message.attached(|| serde_json::to_writer(&mut json, value))?;
        message.json = json.into();
        Ok(message)
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        let json = self.text()?;
        self.clone().attached(|| serde_json::from_str(json))
    }

    /// Joins the answers of several listeners into one array. Each numbers its attachments from 0, so
    /// if there are any, a last blob says how many each has.
    pub fn join(answers: Vec<Self>) -> Result<Self> {
        let counts: Vec<_> =
            answers.iter().map(|it| [it.blobs.len(), it.descriptors.len()]).collect();
        let mut joined = Self::default();
        let mut json = b"[".to_vec();
        for answer in answers {
            // Checked one by one, so that no listener's text can swallow another's answer.
            answer.decode::<serde::de::IgnoredAny>()?;
            if json.len() > 1 {
                json.push(b',');
            }
            json.extend(answer.text()?.bytes());
            joined.blobs.extend(answer.blobs);
            joined.descriptors.extend(answer.descriptors);
        }
        json.push(b']');
        joined.json = json.into();
        if !joined.blobs.is_empty() || !joined.descriptors.is_empty() {
            joined.blobs.push(serde_json::to_vec(&counts)?.into());
        }
        Ok(joined)
    }

    /// The reverse of [`join`](Self::join).
    pub(crate) fn decode_each<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let Some((counts, blobs)) = self.blobs.split_last() else { return self.decode() };
        let counts: Vec<[usize; 2]> = serde_json::from_slice(counts)?;
        let texts: Vec<&serde_json::value::RawValue> = serde_json::from_str(self.text()?)?;
        let mut blobs = blobs.iter().cloned();
        let mut descriptors = self.descriptors.iter().cloned();
        let mut answers = Vec::new();
        for (text, [blob_count, descriptor_count]) in texts.into_iter().zip(counts) {
            let mut own = Self {
                json: Bytes::default(),
                blobs: blobs.by_ref().take(blob_count).collect(),
                descriptors: descriptors.by_ref().take(descriptor_count).collect(),
            };
            answers.push(own.attached(|| serde_json::from_str(text.get()))?);
        }
        Ok(answers)
    }

    /// Checking all of it at once is much faster than string by string.
    fn text(&self) -> Result<&str> {
        let json = if self.json.is_empty() { b"null" } else { &*self.json };
        str::from_utf8(json).map_err(|error| Error::new(code::BAD_MESSAGE, error))
    }

    /// Runs `convert` with this message's attachments in reach, and keeps those that it adds.
    pub(crate) fn attached<T>(
        &mut self,
        convert: impl FnOnce() -> serde_json::Result<T>,
    ) -> Result<T> {
        use std::mem::take;
        let outer = ATTACHED.replace(Some((take(&mut self.blobs), take(&mut self.descriptors))));
        let converted = convert();
        (self.blobs, self.descriptors) = ATTACHED.replace(outer).unwrap_or_default();
        converted.map_err(|error| Error::new(code::BAD_MESSAGE, error))
    }
}

fn index_of<T: Clone>(list: &mut Vec<T>, item: &T, same: impl Fn(&T) -> bool) -> u64 {
    let at = list.iter().position(same).unwrap_or_else(|| {
        list.push(item.clone());
        list.len() - 1
    });
    at as u64
}

/// In a message they are the number of a blob. Anywhere else, as in a log, they are base64.
impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let same = |other: &Bytes| std::ptr::eq::<[u8]>(&**other, &**self);
        match ATTACHED.with_borrow_mut(|all| Some(index_of(&mut all.as_mut()?.0, self, same))) {
            Some(number) => out.serialize_u64(number),
            None => out.serialize_str(&BASE64_STANDARD.encode(self)),
        }
    }
}

struct NumberOrText;

impl serde::de::Visitor<'_> for NumberOrText {
    type Value = Bytes;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("the number of a blob, or base64")
    }

    fn visit_u64<E: serde::de::Error>(self, at: u64) -> Result<Bytes, E> {
        let blob = ATTACHED.with_borrow(|all| all.as_ref()?.0.get(at as usize).cloned());
        blob.ok_or_else(|| E::custom(format_args!("the message has no blob {at}")))
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Bytes, E> {
        BASE64_STANDARD.decode(text).map(Into::into).map_err(E::custom)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(NumberOrText)
    }
}

impl Serialize for Descriptor {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let same = |other: &Descriptor| other.as_raw_fd() == self.as_raw_fd();
        match ATTACHED.with_borrow_mut(|all| Some(index_of(&mut all.as_mut()?.1, self, same))) {
            Some(number) => out.serialize_u64(number),
            None => {
                Err(serde::ser::Error::custom("a descriptor can only be sent, and not be kept"))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Descriptor {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let at = usize::deserialize(input)?;
        let open = ATTACHED.with_borrow(|all| all.as_ref()?.1.get(at).cloned());
        open.ok_or_else(|| {
            D::Error::custom(
                "a descriptor did not arrive; the process may have too many files open",
            )
        })
    }
}

/// A value with its [`Bytes`] as one buffer, for another machine. It can hold no [`Descriptor`].
pub fn pack(value: &impl Serialize) -> Result<Bytes> {
    let Message { json, blobs, .. } = Message::encode(value)?;
    let mut packed = Vec::new();
    for part in [json].iter().chain(&blobs) {
        packed.extend((part.len() as u64).to_le_bytes());
        packed.extend_from_slice(part);
    }
    Ok(packed.into())
}

/// The reverse of [`pack`].
pub fn unpack<T: DeserializeOwned>(packed: &Bytes) -> Result<T> {
    let mut parts = Vec::new();
    let mut at = 0;
    while let Some((length, rest)) = packed[at..].split_first_chunk() {
        let length =
            usize::try_from(u64::from_le_bytes(*length)).ok().filter(|it| *it <= rest.len());
        let end = at
            + 8
            + length.ok_or_else(|| Error::new(code::BAD_MESSAGE, "a packed value is cut"))?;
        parts.push(packed.slice(at + 8..end));
        at = end;
    }
    let mut parts = parts.into_iter();
    Message { json: parts.next().unwrap_or_default(), blobs: parts.collect(), ..Message::default() }
        .decode()
}
