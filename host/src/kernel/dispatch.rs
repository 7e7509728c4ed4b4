//! Checks a row's request, and runs it in one of the four modes.

use super::answers::Answers;
use super::calls::{Caller, Request};
use super::instances::{Instance, Phase};
use super::registry::{ROOT, Role, Route, Scope, Stop};
use super::{HostCall, Id, Kernel, State};
use dsh_abi::wire::raw::*;
use dsh_abi::wire::{Bytes, Frame, Message};
use dsh_abi::{Error, Event, Result, bail, code};
use futures_util::future::join_all;
use serde::de::IgnoredAny;
use std::rc::Rc;

/// Calls nest no deeper, so that a service that calls itself fails instead of eating the memory.
const MAX_DEPTH: u32 = 256;

impl State {
    pub(super) fn dispatch(&mut self, from: Id, frame: Frame) {
        let id = frame.id;
        let kind = frame.kind;
        match self.try_dispatch(from, frame) {
            Ok(()) => {}
            Err(error) if error.is(code::ABORTED) && matches!(kind, DSH_EMIT | DSH_PIN) => {}
            Err(error) if matches!(kind, DSH_EMIT | DSH_PIN) => {
                tracing::warn!("row `{}`: {error}", self.instances[&from].owner.row);
            }
            Err(error) => self.send(from, Frame::answer(id, Err(error))),
        }
    }

    fn try_dispatch(&mut self, from: Id, frame: Frame) -> Result<()> {
        let kind = frame.kind;
        let id = frame.id;
        let pin = frame.target;
        let flags = frame.flags;
        let request = self.admit(from, frame)?;
        let caller = Caller::Row(from, id);
        match kind {
            DSH_PIN => self.pin(from, id, &request),
            DSH_NEXT => {
                let parent = self.calls.get(&request.parent);
                let Some((parent, rest)) = parent.zip(parent.and_then(|call| call.route.rest()))
                else {
                    bail!(code::REFUSED => "only an interceptor's call has a `next`");
                };
                let name = parent.request.name.clone();
                self.open_call(caller, Request { name, ..request }, rest);
                Ok(())
            }
            DSH_CALL if request.name.starts_with(b"host/") => self.call_host(from, caller, request),
            _ => {
                let found = match pin {
                    0 => self.look_up_for(from, &request),
                    pin => self.pinned(from, pin, &request.name)?,
                };
                self.run(kind, flags, caller, request, found);
                Ok(())
            }
        }
    }

    /// Checks every handle in a frame, and works out the scope and grant of the call it asks for.
    fn admit(&self, from: Id, frame: Frame) -> Result<Request> {
        let instance = &self.instances[&from];
        let name = || frame.name.text();
        if instance.phase == Phase::Staged {
            bail!(code::REFUSED =>
                "cannot call `{}` while starting: a start only registers, so call it from a task",
                name()
            );
        }
        if !matches!(frame.kind, DSH_NEXT | DSH_PIN) {
            instance.may_use(&frame.name)?;
        }
        if frame.kind != DSH_EMIT && instance.outgoing.contains_key(&frame.id) {
            bail!(code::REFUSED => "the id of the call to `{}` is already in use", name());
        }
        let parent = self.calls.get(&frame.parent).filter(|call| call.is_served_by(from));
        let over = parent.is_none_or(|call| call.is_cancelled && frame.kind != DSH_EMIT);
        if frame.parent != 0 && over {
            bail!(code::ABORTED => "cannot call `{}` for a call that has ended", name());
        }
        let depth = parent.map_or(0, |call| call.request.depth + 1);
        if depth > MAX_DEPTH {
            bail!(code::REFUSED => "calls to `{}` nest more than {MAX_DEPTH} deep", name());
        }
        let scope =
            self.scope_for(instance, frame.scope, parent.map(|call| &call.request.scope))?;
        let inherited = parent.map(|call| call.request.grant.clone()).unwrap_or_default();
        let grant = restrict(restrict(inherited, &instance.restriction)?, &frame.grant)?;
        let Frame { parent, name, message, .. } = frame;
        Ok(Request { parent, depth, scope, grant, name, message })
    }

    pub(super) fn scope_for(
        &self,
        instance: &Instance,
        asked: Id,
        inherited: Option<&Rc<Scope>>,
    ) -> Result<Rc<Scope>> {
        let usual = inherited.unwrap_or(&instance.scope);
        if asked == 0 || asked == usual.id {
            return Ok(usual.clone());
        }
        match self.scopes.get(&asked) {
            Some(scope) if instance.confine.is_none() || scope.is_within(instance.scope.id) => {
                Ok(scope.clone())
            }
            Some(_) => bail!(code::REFUSED => "a confined row cannot leave its scope"),
            None => bail!(code::ABORTED => "the scope has closed"),
        }
    }

    /// A row that leaves together with its provider can call it until it has gone.
    fn look_up_for(&self, from: Id, request: &Request) -> Vec<Stop> {
        let mut found = request.scope.look_up(&request.name);
        let leaving = |id| self.instances.get(&id).is_some_and(|it| it.phase >= Phase::Retiring);
        if found.last().is_none_or(|stop| stop.entry.role != Role::Provider) && leaving(from) {
            found.extend(request.scope.any_provider(&request.name, leaving));
        }
        found
    }

    fn pin(&mut self, from: Id, id: u64, request: &Request) -> Result<()> {
        let names: Vec<String> = request.message.decode()?;
        let instance = self.instances.get_mut(&from).expect("the sender was just looked up");
        names.iter().try_for_each(|name| instance.may_use(name.as_bytes()))?;
        let found = names.into_iter().map(|name| (request.scope.look_up(name.as_bytes()), name));
        instance.pins.insert(id, found.collect());
        Ok(())
    }

    fn pinned(&self, from: Id, pin: u64, name: &[u8]) -> Result<Vec<Stop>> {
        let mut lookups = self.instances[&from].pins.get(&pin).into_iter().flatten();
        match lookups.find(|(_, pinned)| pinned.as_bytes() == name) {
            Some((found, _)) => Ok(found.clone()),
            None => bail!(code::REFUSED => "`{}` is not pinned", String::from_utf8_lossy(name)),
        }
    }

    fn call_host(&mut self, from: Id, caller: Caller, request: Request) -> Result<()> {
        let supervision =
            self.supervision.upgrade().ok_or_else(|| Error::msg("the host has ended"))?;
        let scope = request.scope.id;
        let name = request.name.clone();
        let message = request.message.clone();
        self.open_task(caller, request, move |_, id| {
            supervision.serve(HostCall { id, caller: from, scope, name, message })
        });
        Ok(())
    }

    fn run(
        &mut self,
        kind: u32,
        flags: u32,
        caller: Caller,
        request: Request,
        mut found: Vec<Stop>,
    ) {
        found.retain(|stop| (stop.entry.role == Role::Listener) == (kind != DSH_CALL));
        match kind {
            DSH_CALL => _ = self.open_call(caller, request, Route::new(found)),
            DSH_EMIT => {
                for listener in found {
                    let request = Request { parent: 0, ..request.clone() };
                    self.open_call(Caller::Emitter, request, Route::new([listener]));
                }
            }
            _ if found.is_empty() => {
                let nothing = Message::json(if kind == DSH_PARALLEL { "[]" } else { "null" });
                self.answer(caller, Frame::answer(0, Ok(nothing)));
            }
            _ => self.open_task(caller, request.clone(), move |kernel, parent| {
                let request = Request { parent, ..request };
                Box::pin(async move {
                    match kind {
                        DSH_PARALLEL if flags & DSH_FLAG_ATTACHMENTS != 0 => {
                            kernel.ask_all(&request, found).await
                        }
                        // This caller would take one answer's blob for another's.
                        DSH_PARALLEL => {
                            Ok(Message::json(kernel.ask_all(&request, found).await?.json))
                        }
                        _ => kernel.ask_in_turn(&request, found).await,
                    }
                })
            }),
        }
    }

    fn host_request(&self, name: Bytes, message: Message) -> Request {
        let scope = self.scopes[&ROOT].clone();
        Request { parent: 0, depth: 0, scope, grant: Bytes::default(), name, message }
    }
}

impl Kernel {
    /// Calls a service in the root scope for the host.
    pub fn call(&self, name: impl Into<Bytes>, message: Message) -> Answers {
        let mut state = self.state();
        let request = state.host_request(name.into(), message);
        let mut route = request.scope.look_up(&request.name);
        route.retain(|stop| stop.entry.role != Role::Listener);
        Answers::of(|caller| state.open_call(caller, request, Route::new(route)))
    }

    /// Sends a request of the life cycle, which goes to the instance itself.
    pub fn request(&self, instance: Id, frame: Frame) -> Answers {
        let mut state = self.state();
        let request = state.host_request(Bytes::default(), Message::default());
        Answers::of(|caller| state.open_request(caller, request, instance, frame))
    }

    /// Tells the listeners in the root scope, and waits for them.
    pub async fn announce<E: Event>(&self, event: &E) -> Result<()> {
        let request = self.state().host_request(E::NAME.into(), Message::encode(event)?);
        self.ask_all(&request, request.scope.look_up(&request.name)).await.map(drop)
    }

    fn ask(&self, request: &Request, listener: Stop) -> Answers {
        Answers::of(|caller| {
            self.state().open_call(caller, request.clone(), Route::new([listener]))
        })
    }

    async fn ask_all(&self, request: &Request, listeners: Vec<Stop>) -> Result<Message> {
        let asked = listeners.into_iter().map(|listener| self.ask(request, listener).result());
        Message::join(join_all(asked.collect::<Vec<_>>()).await.into_iter().collect::<Result<_>>()?)
    }

    async fn ask_in_turn(&self, request: &Request, listeners: Vec<Stop>) -> Result<Message> {
        for listener in listeners {
            if self.state().is_cancelled(request.parent) {
                break;
            }
            match self.ask(request, listener).result().await {
                Ok(answer) if matches!(answer.json.trim_ascii(), b"" | b"null") => {}
                Ok(answer) => return Ok(answer),
                Err(error) => super::replies::log_failed_listener(&request.name, &error),
            }
        }
        Ok(Message::default())
    }
}

/// Appends restrictions, given as JSON values with commas between them, to a grant's JSON array.
fn restrict(grant: Bytes, more: &[u8]) -> Result<Bytes> {
    if more.is_empty() {
        return Ok(grant);
    }
    let alone = [b"[", more, b"]"].concat();
    if !serde_json::from_slice::<Vec<IgnoredAny>>(&alone).is_ok_and(|list| !list.is_empty()) {
        bail!(code::BAD_MESSAGE => "a restriction is not valid JSON");
    }
    Ok(match grant.strip_suffix(b"]") {
        Some(open) => [open, b",", more, b"]"].concat().into(),
        None => alone.into(),
    })
}
