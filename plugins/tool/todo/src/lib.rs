//! The agent's list of things to do. It is its latest event in the log, where interfaces read it.

use dsh_abi::questions::{Progress, Todos};
use dsh_abi::{Context, Result};

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    let description = "Keep a list of steps for long work, which the user sees.";
    ctx.tool("todo_write", description, async |list: Todos, call| {
        call.log(&call.agent).append(&list).await?;
        let done = list.todos.iter().filter(|todo| todo.status == Progress::Completed).count();
        Ok(format!("{done} of {} done.", list.todos.len()))
    })
}

dsh_abi::plugin!(apply, shared);
