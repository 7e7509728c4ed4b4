//! Reading the workspace.

use crate::world::{Read, Readable, RepositoryDepth, Restriction};
use crate::{Context, Effect, Result};
use std::path::PathBuf;

impl Context {
    /// Reads a whole file, and gives its bytes and its version. Fails if it has over `limit` bytes.
    pub async fn read_file(
        &self,
        path: impl Into<PathBuf>,
        limit: usize,
    ) -> Result<(Vec<u8>, String)> {
        let request = Read { path: path.into() };
        let mut read = self.call(&request);
        let mut bytes = Vec::new();
        while let Some(more) = read.item().await? {
            bytes.extend_from_slice(&more);
            if bytes.len() > limit {
                crate::bail!("{} is over the limit of {limit} bytes", request.path.display());
            }
        }
        Ok((bytes, read.await?))
    }

    /// The same context, with relative paths that start from the workspace wherever the agent works.
    pub fn at_workspace(&self) -> Result<Self> {
        self.restricted(&Restriction { cwd: Some(PathBuf::new()), ..Restriction::default() })
    }

    /// The workspace and each folder above it in its repository, from the workspace: an empty path, `../`
    /// and so on.
    pub async fn up_to_repository(&self) -> Vec<PathBuf> {
        let depth = self.call(&RepositoryDepth {}).await.unwrap_or_default();
        (0..=depth).map(|up| "../".repeat(up).into()).collect()
    }

    /// Lets commands read these scripts or folders, although they lie in the person's home. Name
    /// only what the person's own config names, by paths that start with `/` or `~/`.
    pub fn declare_readable(&self, paths: &[PathBuf]) -> Result<Effect> {
        self.provide_member(self.row(), &paths, async |_: Readable, _| Ok(()))
    }
}
