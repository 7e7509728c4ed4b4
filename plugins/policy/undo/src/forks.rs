//! A fork shares its workspace with the original, whose later turns have changed the files.

use crate::Undo;
use crate::plan::{Fate, Way};
use crate::request::{Request, What};
use dsh_abi::commands::{Copied, Reply};
use dsh_abi::session::Forked;
use dsh_abi::{Context, Result};
use std::rc::Rc;

/// Offers to put the files back as they were at the end of the copy.
pub async fn offer(
    undo: Rc<Undo>,
    Copied { session }: Copied,
    ctx: Context,
) -> Result<Option<Reply>> {
    let log = ctx.log(&session);
    let Some(forked) = log.latest::<Forked>().await?.filter(|forked| forked.files_differ) else {
        return Ok(None);
    };
    let request = Request::preview(Way::Back(forked.turn + 1));
    let plan = undo.plan(&log.state().await?, &request, &ctx).await?;
    if plan.with(Fate::Step).next().is_none() {
        return Ok(None);
    }
    let text =
        format!("The files still have what its later turns did:\n{}", request.describe(&plan));
    let mut choices = request.choices(&plan, &[(What::Files, "Restore the files")])?;
    choices.push(("Leave them, and tell the model".into(), "/rewind leave".into()));
    Ok(Some(Reply { text, choices, session: None }))
}

/// The files are again as the copy knows them, so its model needs no warning.
pub async fn note_restored(session: &str, turn: u32, ctx: &Context) -> Result<()> {
    let log = ctx.log(session);
    let is_restored = |forked: &Forked| forked.files_differ && turn == forked.turn + 1;
    let Some(forked) = log.latest::<Forked>().await?.filter(is_restored) else { return Ok(()) };
    log.append(&Forked { files_differ: false, ..forked }).await
}
