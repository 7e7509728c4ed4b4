//! `ask_user_question`, which is offered only while some interface can reach the person.

use dsh_abi::feed::Attended;
use dsh_abi::message::new_id;
use dsh_abi::questions::{Ask, Question};
use dsh_abi::tools::ToolContext;
use dsh_abi::{Context, Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;

const NAME: &str = "ask_user_question";
const MAX_QUESTIONS: usize = 10;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    questions: Vec<Question>,
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.offer_only_if(&[NAME], async |asked, ctx| {
        if asked.depth > 0 {
            return Ok(false);
        }
        let attended = ctx.serial(&Attended { agent: asked.about.agent, approval: false }).await?;
        Ok(attended == Some(true))
    });
    ctx.tool(
        NAME,
        "Ask the user what you cannot find out or decide yourself, and wait for the answers.",
        ask,
    )
}

dsh_abi::plugin!(apply, shared);

async fn ask(Arguments { questions }: Arguments, call: ToolContext) -> Result<String> {
    if !(1..=MAX_QUESTIONS).contains(&questions.len()) {
        bail!("ask from 1 to {MAX_QUESTIONS} questions");
    }
    let ask = Ask { agent: call.agent.clone(), id: new_id(), questions };
    call.log(&call.agent).append(&ask).await?;
    let Some(answers) = call.serial(&ask).await? else {
        bail!("the user did not answer; decide yourself, and say what you assumed");
    };
    let mut text = String::new();
    for (question, answer) in ask.questions.iter().zip(answers) {
        text += &format!("{}: {}\n", question.id, answer.join(", "));
    }
    Ok(text)
}
