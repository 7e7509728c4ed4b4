//! Commands that lead to another session. The interface opens it, with the options that it was given.

use dsh_abi::commands::{About, Command, Reply};
use dsh_abi::session::now;
use dsh_abi::store::Summary;
use dsh_abi::{Call, Context, Error, Result, code, transcript};

const MAX_CHOICES: usize = 50;

pub fn register(ctx: &Context) -> Result<()> {
    let about = |hint: &str, description: &str| About {
        description: description.into(),
        hint: hint.into(),
        switches: true,
    };
    ctx.provide_member("new", &about("", "Start a new session"), async |_: Command, _| {
        Ok(go_to(String::new()))
    })?;
    ctx.provide_member("resume", &about("[ID]", "Go on with an earlier session"), resume)?;
    ctx.provide_member(
        "fork",
        &about("[TURN]", "Go on in a copy of this session, from the end of a turn"),
        fork,
    )?;
    Ok(())
}

fn go_to(session: String) -> Reply {
    Reply { session: Some(session), ..Reply::default() }
}

async fn resume(Command { agent, words }: Command, call: Call<Command>) -> Result<Reply> {
    if let Some(id) = words.first() {
        return Ok(go_to(call.find_session(id).await?));
    }
    let cwd = call.log(&agent).state().await?.cwd;
    let sessions = call.conversations(Some(cwd)).await?;
    let choice = |it: &Summary| {
        let age = transcript::age(now().saturating_sub(it.updated_at));
        (format!("{age:>4}  {}", it.title), format!("/resume {}", it.id))
    };
    let choices: Vec<_> =
        sessions.iter().filter(|it| it.id != agent).take(MAX_CHOICES).map(choice).collect();
    let text = if choices.is_empty() { "This folder has no other session." } else { "" }.into();
    Ok(Reply { text, choices, session: None })
}

async fn fork(Command { agent, words }: Command, call: Call<Command>) -> Result<Reply> {
    let turn = match words.first().map(|word| word.parse()) {
        None => None,
        Some(Ok(turn)) => Some(turn),
        Some(Err(_)) => return Err(Error::new(code::USAGE, "give the number of a turn")),
    };
    call.fork_for_person(&agent, turn).await
}
