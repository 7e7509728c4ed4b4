//! A conversation in the terminal. What is final goes into the terminal's own scrollback, and only a
//! few rows below it are redrawn.

mod actions;
mod app;
mod editor;
mod history;
mod keys;
mod markdown;
mod menu;
mod paint;
mod run;
mod sessions;
mod terminal;
mod transcript;
mod view;

use actions::Performed;
use app::App;
use dsh_abi::agents::Open;
use dsh_abi::feed::{Attended, Update, Waiting};
use dsh_abi::{Context, Handover, Notify, Result, bail};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

#[derive(Default)]
struct Chat {
    app: RefCell<Option<App>>,
    /// The screen no longer shows it.
    dirty: Cell<bool>,
    /// A key has come since the last frame, and must not wait for the next.
    typed: Cell<bool>,
    changes: Notify,
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<Open>();
    ctx.needs::<Waiting>();
    let chat = ctx.stateful(Chat::default());
    chat.listen(async |chat, update: Update, _| {
        chat.change(|app| app.apply(update)).unwrap_or(Ok(()))
    });
    chat.listen(async |_, _: Attended, _| Ok(Some(true)));
    chat.listen(Chat::conclude);
    ctx.listen(actions::perform);
    let this = Rc::clone(&chat);
    let root = ctx.clone();
    ctx.on_undo("restore the terminal", async move {
        if !root.handed_over() {
            this.restore_terminal();
        }
        Ok(())
    });
    let this = Rc::clone(&chat);
    ctx.reattaching().provide(async move |main, call| run::main(&this, main, &call).await);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

impl Chat {
    fn change<T>(&self, change: impl FnOnce(&mut App) -> T) -> Option<T> {
        self.dirty.set(true);
        self.changes.changed();
        self.app.borrow_mut().as_mut().map(change)
    }

    fn look<T>(&self, look: impl FnOnce(&App) -> Option<T>) -> Option<T> {
        self.app.borrow().as_ref().and_then(look)
    }

    fn restore_terminal(&self) {
        self.change(|app| app.terminal.give_back(std::mem::take(&mut app.transcript.lines)));
    }

    async fn conclude(self: Rc<Self>, mut performed: Performed, ctx: Context) -> Result<()> {
        if let Ok(reply) = &performed.reply
            && let Some(session) = reply.session.clone()
            && let Err(error) = self.switch(session, &ctx).await
        {
            performed.reply = Err(error);
        }
        self.change(|app| app.conclude(performed));
        Ok(())
    }

    /// An empty id stands for a new session.
    async fn switch(&self, session: String, ctx: &Context) -> Result<()> {
        let (old_agent, options, cwd) = match &*self.app.borrow() {
            None => return Ok(()),
            Some(app) if app.working_since.is_some() => {
                bail!("the agent is working; wait, or stop it with Esc")
            }
            Some(app) => (app.agent.clone(), app.options_for(session), app.overview.cwd.clone()),
        };
        let opened = sessions::open(&options, &cwd, ctx).await?;
        self.change(|app| app.enter(opened)).unwrap_or(Ok(()))?;
        sessions::leave(&old_agent, ctx).await?;
        Ok(())
    }
}

impl Handover for Chat {
    const VERSION: u32 = 2;
    type Saved = Option<App>;

    async fn save(&self, _: &Context) -> Result<Option<App>> {
        Ok(self.app.borrow().clone())
    }

    fn restore(&self, saved: Option<App>) -> Result<()> {
        self.app.replace(saved);
        Ok(())
    }
}
