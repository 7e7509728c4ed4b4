//! Keeps a provider's failure from being recorded as a task's, which would be for good.

use crate::results::Outcome;
use crate::run::Ended;
use dsh_abi::{Error, Result, ResultExt};

/// After so many in a row, it is not worth going on.
const MAX_IN_A_ROW: usize = 8;

pub struct ProviderFailures {
    /// The provider has taken a request of some task.
    provider_works: bool,
    /// Those that it refused before that.
    refused: Vec<Outcome>,
    /// How many tasks it failed to serve.
    unserved: usize,
    /// Its failures and refusals since it last answered.
    in_a_row: usize,
    last_error: Option<Error>,
}

impl ProviderFailures {
    pub fn new(provider_works: bool) -> Self {
        Self { provider_works, refused: Vec::new(), unserved: 0, in_a_row: 0, last_error: None }
    }

    /// Gives the outcomes that can be recorded now.
    pub fn add(&mut self, ended: Ended) -> Result<Vec<Outcome>> {
        let error = match ended {
            Ended::Refused(outcome, _) if self.provider_works => return Ok(vec![outcome]),
            Ended::Judged(outcome) if !outcome.was_answered() => return Ok(vec![outcome]),
            Ended::Judged(outcome) => {
                self.provider_works = true;
                self.in_a_row = 0;
                return Ok(self.refused.drain(..).chain([outcome]).collect());
            }
            Ended::Refused(outcome, error) => {
                self.refused.push(outcome);
                error
            }
            Ended::Unserved(error) => {
                self.unserved += 1;
                error
            }
        };
        self.in_a_row += 1;
        if self.in_a_row >= MAX_IN_A_ROW {
            return Err(error).context(|| "stopped; the same command goes on");
        }
        self.last_error = Some(error);
        Ok(Vec::new())
    }

    pub fn finish(self) -> Result<()> {
        let left = self.unserved + self.refused.len();
        if left > 0
            && let Some(error) = self.last_error
        {
            return Err(error)
                .context(|| format!("{left} task(s) have no result; the same command goes on"));
        }
        Ok(())
    }
}
