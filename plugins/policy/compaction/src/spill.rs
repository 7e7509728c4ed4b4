//! Moves an oversized tool result to a file that the agent can read.

use dsh_abi::message::Block;
use dsh_abi::tools::PostExecute;
use dsh_abi::{Context, Received, world};

/// Left for the note between the head and the tail.
const NOTE_BYTES: usize = 500;

pub fn register(ctx: &Context, limit: usize) {
    ctx.intercept(async move |after: Received<PostExecute>, next| {
        let mut output = next.run(&after).await?;
        // `read` pages by itself, and is how a spilled result is read. A program gets all of a result.
        let [Block::Text { text }] = &output.content[..] else { return Ok(output) };
        if text.len() <= limit || after.call.name == "read" || after.call.parent.is_some() {
            return Ok(output);
        }
        let granted = next.restricted(&next.log(&after.call.agent).state().await?.grant())?;
        if let Ok(path) = granted.call(&world::Spill { content: text.clone().into() }).await {
            let room = limit.saturating_sub(NOTE_BYTES);
            let text =
                cut(text, room / 2, room / 2, &format!("all of it is in {}", path.display()));
            output.content = vec![Block::Text { text }];
        }
        Ok(output)
    });
}

/// The head and the tail of a text, with a note between them.
pub fn cut(text: &str, head: usize, tail: usize, note: &str) -> String {
    let head = text.floor_char_boundary(head);
    let tail = text.ceil_char_boundary(text.len().saturating_sub(tail)).max(head);
    format!("{}\n[… {} bytes cut; {note} …]\n{}", &text[..head], tail - head, &text[tail..])
}
