//! Reads zstd frames, of which the last may be open or torn.

use dsh_abi::Result;
use dsh_abi::store::damaged;
use std::io::{ErrorKind, Read};
use zstd::stream::read::Decoder;
use zstd::zstd_safe::find_frame_compressed_size;

const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// No frame ends in this many zeros. After a power cut, a file can.
const PADDING: usize = 8;
const PIECE_BYTES: u64 = 128 << 10;

pub struct Split<'a> {
    /// The file without its padding.
    pub readable: &'a [u8],
    /// How much of that is whole frames.
    pub sealed: usize,
}

pub fn split(stored: &[u8]) -> Result<Split<'_>> {
    let zeros = stored.iter().rev().take_while(|byte| **byte == 0).count();
    let readable = if zeros >= PADDING { &stored[..stored.len() - zeros] } else { stored };
    let mut sealed = 0;
    while let Ok(size @ 1..) = find_frame_compressed_size(&readable[sealed..]) {
        sealed += size;
    }
    let rest = &readable[sealed..];
    if rest.iter().all(|byte| *byte == 0) {
        return Ok(Split { readable: &readable[..sealed], sealed });
    }
    // A frame that cannot be measured is the torn end only if no whole frame follows it.
    let mut starts = memchr::memmem::find_iter(rest, &MAGIC);
    let followed = starts.any(|at| at > 0 && find_frame_compressed_size(&rest[at..]).is_ok());
    if followed || !MAGIC.starts_with(&rest[..rest.len().min(MAGIC.len())]) {
        return Err(damaged(format_args!("at byte {sealed}")));
    }
    Ok(Split { readable, sealed })
}

/// The lines of as many of the last frames as hold more than `bytes`.
pub fn tail(stored: &[u8], bytes: usize) -> Result<Vec<u8>> {
    let mut rest = split(stored)?.readable;
    let mut frames = Vec::new();
    while !rest.is_empty() {
        let length = find_frame_compressed_size(rest).unwrap_or(rest.len());
        let (frame, after) = rest.split_at(length);
        frames.push(frame);
        rest = after;
    }
    let mut pieces = Vec::new();
    let mut size = 0;
    while size <= bytes
        && let Some(frame) = frames.pop()
    {
        let lines = Lines::of(frame)?.all()?;
        size += lines.len();
        pieces.push(lines);
    }
    pieces.reverse();
    Ok(pieces.concat())
}

/// The lines of every frame that is sound, and of the last one if it is only torn.
pub fn salvage(stored: &[u8]) -> Vec<u8> {
    let mut lines = Vec::new();
    let mut next = 0;
    for start in memchr::memmem::find_iter(stored, &MAGIC) {
        if start >= next
            && let Some(frame) = first_frame(&stored[start..])
            && let Ok(sound) = Lines::of(frame).and_then(Lines::all)
        {
            lines.extend(sound);
            next = start + frame.len();
        }
    }
    lines
}

/// The frame at the start, if it is whole or is the torn end of the file.
fn first_frame(stored: &[u8]) -> Option<&[u8]> {
    match find_frame_compressed_size(stored) {
        Ok(size) => Some(&stored[..size]),
        Err(_) => Some(split(stored).ok()?.readable),
    }
}

pub fn sealed(lines: &[u8]) -> Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    compressor.include_checksum(true)?;
    Ok(compressor.compress(lines)?)
}

/// The whole lines in some frames. An unfinished last line is left out.
pub struct Lines<'a> {
    decoder: Decoder<'static, &'a [u8]>,
    unfinished: Vec<u8>,
    ended: bool,
}

impl<'a> Lines<'a> {
    pub fn of(frames: &'a [u8]) -> Result<Self> {
        Ok(Self { decoder: Decoder::with_buffer(frames)?, unfinished: Vec::new(), ended: false })
    }

    pub fn all(mut self) -> Result<Vec<u8>> {
        let mut all = Vec::new();
        while let Some(more) = self.next_piece()? {
            all.extend(more);
        }
        Ok(all)
    }

    pub fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        while !self.ended {
            let searched = self.unfinished.len();
            self.unfinished.reserve(PIECE_BYTES as usize);
            let read = (&mut self.decoder).take(PIECE_BYTES).read_to_end(&mut self.unfinished);
            self.ended = match read {
                Ok(count) => count == 0,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => true,
                Err(error) => return Err(damaged(error)),
            };
            if let Some(last) = memchr::memrchr(b'\n', &self.unfinished[searched..]) {
                let rest = self.unfinished.split_off(searched + last + 1);
                return Ok(Some(std::mem::replace(&mut self.unfinished, rest)));
            }
        }
        Ok(None)
    }
}
