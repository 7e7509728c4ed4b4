//! `ctl approve`, `refuse` and `answer`.

use dsh_abi::approval::{Answer, Decision};
use dsh_abi::feed::{Attended, Respond, Update, Waiting};
use dsh_abi::host::{Control, Main};
use dsh_abi::{Call, Context, Result, bail, code, transcript};

pub fn register(ctx: &Context) -> Result<()> {
    // Beside another interface, that one decides whether there is a person to wait for.
    ctx.listen(async |_: Attended, ctx| {
        let mains = ctx.members::<Main>().await?;
        let has_interface = mains.iter().any(|it| it.name.is_empty());
        Ok(if has_interface { None } else { Some(true) })
    });
    ctx.provide_member("approve", &(), async |Control { args, .. }, call| {
        let outcome = match &*args.join(" ") {
            "" => Decision::AllowedOnce,
            "--session" => Decision::AllowedForSession,
            "--workspace" => Decision::AllowedForWorkspace,
            _ => bail!(code::USAGE => "use: dsh-host ctl approve [--session | --workspace]"),
        };
        decide(Answer { outcome, reason: None }, call).await
    })?;
    ctx.provide_member("refuse", &(), async |Control { args, .. }, call| {
        let reason = (!args.is_empty()).then(|| args.join(" "));
        decide(Answer { outcome: Decision::Rejected, reason }, call).await
    })?;
    ctx.provide_member("answer", &(), answer)?;
    Ok(())
}

async fn decide(answer: Answer, call: Call<Control>) -> Result<u8> {
    for update in call.call(&Waiting {}).await? {
        let Update::Approval { id, request, .. } = update else { continue };
        let verb = if answer.outcome == Decision::Rejected { "refused" } else { "approved" };
        call.call(&Respond { id, approval: Some(answer), answers: None }).await?;
        let line = format!("{verb} `{}` for: {}", request.permission, request.action);
        call.send(&transcript::plain(&line)).await?;
        return Ok(0);
    }
    bail!("no approval is waiting")
}

async fn answer(Control { args, .. }: Control, call: Call<Control>) -> Result<u8> {
    for update in call.call(&Waiting {}).await? {
        let Update::Questions { id, questions, .. } = update else { continue };
        let args = if questions.len() == 1 && args.len() > 1 { vec![args.join(" ")] } else { args };
        let mut answers = Vec::new();
        for (at, typed) in args.iter().enumerate() {
            let answer = questions.get(at).map(|question| question.interpret(typed));
            answers.push(answer.unwrap_or_default());
        }
        call.call(&Respond { id, approval: None, answers: Some(answers) }).await?;
        return Ok(0);
    }
    bail!("no question is waiting")
}
