//! The head and the tail of a stream, in bounded memory.

use bstr::ByteSlice;

pub struct Capture {
    limit: usize,
    /// The head, and then the latest bytes.
    kept: Vec<u8>,
    total: u64,
}

impl Capture {
    pub fn new(limit: usize) -> Self {
        Self { limit, kept: Vec::new(), total: 0 }
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        self.kept.extend_from_slice(bytes);
        if self.kept.len() > self.limit.saturating_mul(4) {
            self.drop_middle();
        }
    }

    /// Errors and summaries come last, so the tail gets the larger share.
    fn drop_middle(&mut self) -> usize {
        let head = self.limit / 4;
        self.kept.drain(head..self.kept.len() - (self.limit - head));
        head
    }

    pub fn into_text(mut self, saved: Option<std::path::PathBuf>) -> String {
        if self.total <= self.limit as u64 {
            return self.kept.to_str_lossy().into();
        }
        let at = self.drop_middle();
        let head = self.kept[..at].to_str_lossy();
        let tail = self.kept[at..].to_str_lossy();
        // The cuts may have gone through a character.
        let head = head.trim_end_matches('\u{fffd}');
        let tail = tail.trim_start_matches('\u{fffd}');
        let saved = saved
            .map(|path| format!("; the output, up to 64 MiB, is in {}", path.display()))
            .unwrap_or_default();
        format!("{head}\n[… {} bytes cut{saved} …]\n{tail}", self.total - self.limit as u64)
    }
}
