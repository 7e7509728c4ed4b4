//! Shows interfaces the end of a command's output while it runs. A quick command costs them nothing.

use bstr::ByteSlice;
use dsh_abi::tools::{Progress, ToolContext};
use dsh_abi::world::{Exit, Printed};
use dsh_abi::{Pending, Result};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(50);
const TAIL_BYTES: usize = 2000;

#[derive(Default)]
pub struct Live {
    tail: Vec<u8>,
    /// When what has come since the last time is to be shown.
    due: Option<Instant>,
}

impl Live {
    pub async fn next(
        &mut self,
        running: &mut Pending<Exit, Printed>,
        call: &ToolContext,
    ) -> Result<Option<Printed>> {
        let early = match self.due.and_then(|due| due.checked_duration_since(Instant::now())) {
            Some(left) => call.timeout(left, running.item()).await,
            None => None,
        };
        if early.is_none() && self.due.take().is_some() {
            call.emit(&Progress {
                agent: call.agent.clone(),
                call_id: call.call_id.clone(),
                tail: self.tail.to_str_lossy().into(),
            })?;
        }
        let printed = match early {
            Some(printed) => printed?,
            None => running.item().await?,
        };
        if let Some(Printed::Stdout(bytes) | Printed::Stderr(bytes)) = &printed {
            self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
            self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
            self.due.get_or_insert_with(|| Instant::now() + INTERVAL);
        }
        Ok(printed)
    }
}
