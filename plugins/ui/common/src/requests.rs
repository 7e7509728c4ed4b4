//! The approvals and questions that wait for the person. A reload puts them to the successor again,
//! so none of this is state.

use dsh_abi::approval::Asked;
use dsh_abi::feed::{Attended, Respond, Update, Waiting};
use dsh_abi::questions::Ask;
use dsh_abi::{Context, Result, bail, code};
use futures_channel::oneshot;
use std::cell::RefCell;
use std::rc::Rc;

struct Request {
    id: String,
    update: Update,
    answer: oneshot::Sender<Respond>,
}

type Requests = RefCell<Vec<Request>>;

pub fn register(ctx: &Context) {
    // Only so that an instance can tell when it has a successor.
    ctx.stateful(RefCell::new(()));
    let requests = Rc::new(Requests::default());
    let all = requests.clone();
    ctx.reattaching().listen(async move |Asked { id, question }, ctx| {
        let agent = question.agent.clone();
        let update =
            Update::Approval { session_id: agent.clone(), id: id.clone(), request: question };
        Ok(ask_person(&all, agent, id, update, &ctx).await?.and_then(|response| response.approval))
    });
    let all = requests.clone();
    ctx.reattaching().listen(async move |Ask { agent, id, questions }, ctx| {
        let update = Update::Questions { session_id: agent.clone(), id: id.clone(), questions };
        Ok(ask_person(&all, agent, id, update, &ctx).await?.and_then(|response| response.answers))
    });
    let all = requests.clone();
    ctx.provide(async move |Waiting {}, _| {
        Ok(all.borrow().iter().map(|it| it.update.clone()).collect())
    });
    ctx.provide(async move |response, _| respond(&requests, response));
}

fn respond(requests: &Requests, response: Respond) -> Result<()> {
    let mut all = requests.borrow_mut();
    let Some(at) = all.iter().position(|it| it.id == response.id) else {
        bail!(code::USAGE => "that request has been answered or withdrawn");
    };
    let update = &all[at].update;
    if matches!(update, Update::Approval { .. }) && response.approval.is_none() {
        bail!(code::USAGE => "an approval needs an `outcome`");
    }
    if let Update::Questions { questions, .. } = update
        && let Some(answers) = &response.answers
        && answers.len() != questions.len()
    {
        bail!(code::USAGE => "give {} answers, each a number or words in quotes", questions.len());
    }
    let _ = all.remove(at).answer.send(response);
    Ok(())
}

async fn ask_person(
    all: &Requests,
    agent: String,
    id: String,
    update: Update,
    ctx: &Context,
) -> Result<Option<Respond>> {
    let approval = matches!(update, Update::Approval { .. });
    if ctx.serial(&Attended { agent: agent.clone(), approval }).await? != Some(true) {
        return Ok(None);
    }
    let (answer, answered) = oneshot::channel();
    ctx.emit(&update)?;
    all.borrow_mut().push(Request { id: id.clone(), update, answer });
    let _pending = Pending { all, agent, id, ctx: ctx.root() };
    Ok(answered.await.ok())
}

/// Withdraws the request when the wait ends, in whatever way.
struct Pending<'a> {
    all: &'a Requests,
    agent: String,
    id: String,
    ctx: Context,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.all.borrow_mut().retain(|it| it.id != self.id);
        let settled = Update::Settled { session_id: self.agent.clone(), id: self.id.clone() };

        // If this row has been replaced, the request has only moved to its successor.
        if !self.ctx.handed_over() {
            let _ = self.ctx.emit(&settled);
        }
    }
}
