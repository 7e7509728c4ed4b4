//! The kernel alone: each test plays the instances, and reads the frames that they are sent.

use super::*;
use crate::files::Snapshot;
use crate::link::Link;
use crate::loader::{Library, Manifest};
use dsh_abi::code;
use dsh_abi::wire::Start;
use std::cell::Cell;
use std::collections::VecDeque;

struct Unsupervised;

impl Supervision for Unsupervised {
    fn serve(self: Rc<Self>, _: HostCall) -> LocalBoxFuture<'static, Result<Message>> {
        unreachable!("no test calls the host")
    }

    fn crashed(&self, _: Id, _: &Error) {}

    fn service_changed(&self, _: &[u8]) {}
}

struct Recorder(Manifest, Rc<RefCell<VecDeque<Frame>>>);

impl Link for Recorder {
    fn deliver(&mut self, frame: &Frame) {
        if frame.kind != DSH_ACTIVATE {
            self.1.borrow_mut().push_back(frame.clone());
        }
    }

    fn manifest(&self) -> &Manifest {
        &self.0
    }
}

struct Row {
    kernel: Kernel,
    id: Id,
    received: Rc<RefCell<VecDeque<Frame>>>,
    last_own_id: Cell<u64>,
}

fn new_kernel() -> Kernel {
    Kernel::new(Weak::<Unsupervised>::new())
}

impl Row {
    fn staged(kernel: &Kernel, place: usize) -> Self {
        let id = kernel.state().new_id();
        let received = Rc::<RefCell<VecDeque<Frame>>>::default();
        let manifest = Manifest { name: "recorder".into(), version: "1".into() };
        let new = NewInstance {
            id,
            link: Box::new(Recorder(manifest, received.clone())),
            library: Library::copied(Snapshot::take(&b""[..], &std::env::temp_dir()).unwrap()),
            scope: ROOT,
            order: (Rc::new(place.into()), 0),
            confine: None,
            restriction: Bytes::default(),
            start: Start { row: format!("row-{place}"), ..Start::default() },
        };
        kernel.state().admit_instance(new).unwrap();
        Self { kernel: kernel.clone(), id, received, last_own_id: Cell::new(0) }
    }

    fn live(kernel: &Kernel, place: usize) -> Self {
        let row = Self::staged(kernel, place);
        kernel.state().commit(&[], &[row.id]);
        row
    }

    fn send(&self, frame: Frame) {
        self.kernel.state().receive(Input::Frame(self.id, frame));
    }

    /// Sends a frame with a new id and the one name that the tests use, and gives the id.
    fn open(&self, kind: u32, frame: Frame) -> u64 {
        self.last_own_id.update(|id| id + 1);
        let id = self.last_own_id.get();
        self.send(Frame { kind, id, name: "service".into(), ..frame });
        id
    }

    fn begin(&self, kind: u32) -> u64 {
        self.open(kind, Frame::default())
    }

    fn reply(&self, call: &Frame, json: &'static str) {
        self.send(Frame::answer(call.id, Ok(Message::json(json))));
    }

    #[track_caller]
    fn expect(&self, kind: u32) -> Frame {
        let frame = self.received.borrow_mut().pop_front().expect("a frame was sent");
        assert_eq!(frame.kind, kind);
        frame
    }

    #[track_caller]
    fn expect_failure(&self) -> Error {
        self.expect(DSH_FAIL).into_result().err().unwrap()
    }

    fn has_nothing(&self) -> bool {
        self.received.borrow().is_empty()
    }
}

#[test]
fn interceptors_wrap_in_row_order_and_the_grant_only_grows() {
    let kernel = new_kernel();
    let [provider, inner, outer, caller] = [0, 2, 1, 3].map(|place| Row::live(&kernel, place));
    provider.begin(DSH_PROVIDE);
    inner.begin(DSH_INTERCEPT);
    outer.begin(DSH_INTERCEPT);
    caller.open(DSH_CALL, Frame { grant: "1".into(), ..Frame::default() });
    for (row, restriction) in [(&outer, "2"), (&inner, "")] {
        let parent = row.expect(DSH_CALL).id;
        row.open(DSH_NEXT, Frame { parent, grant: restriction.into(), ..Frame::default() });
    }
    let call = provider.expect(DSH_CALL);
    assert_eq!(call.grant.text(), "[1,2]");
    provider.open(DSH_NEXT, Frame { parent: call.id, ..Frame::default() });
    assert_eq!(provider.expect_failure().code, code::REFUSED);
}

#[test]
fn a_staged_row_is_not_seen_and_cannot_call() {
    let kernel = new_kernel();
    let staged = Row::staged(&kernel, 0);
    let caller = Row::live(&kernel, 1);
    staged.begin(DSH_PROVIDE);
    caller.begin(DSH_CALL);
    assert_eq!(caller.expect_failure().code, code::NO_SERVICE);
    staged.begin(DSH_CALL);
    assert_eq!(staged.expect_failure().code, code::REFUSED);
}

#[test]
fn a_commit_moves_new_calls_and_leaves_running_and_pinned_ones() {
    let kernel = new_kernel();
    let old = Row::live(&kernel, 0);
    let new = Row::staged(&kernel, 0);
    let caller = Row::live(&kernel, 1);
    old.begin(DSH_PROVIDE);
    new.begin(DSH_PROVIDE);
    caller.begin(DSH_CALL);
    let running = old.expect(DSH_CALL);
    let pin = caller
        .open(DSH_PIN, Frame { message: Message::json(r#"["service"]"#), ..Frame::default() });
    kernel.state().commit(&[old.id], &[new.id]);

    caller.begin(DSH_CALL);
    new.expect(DSH_CALL);
    caller.open(DSH_CALL, Frame { target: pin, ..Frame::default() });
    old.expect(DSH_CALL);
    old.reply(&running, "7");
    assert_eq!(caller.expect(DSH_REPLY).message.json.text(), "7");
}

#[test]
fn only_the_row_that_serves_a_call_can_answer_it() {
    let kernel = new_kernel();
    let [provider, stranger, caller] = [0, 1, 2].map(|place| Row::live(&kernel, place));
    provider.begin(DSH_PROVIDE);
    caller.begin(DSH_CALL);
    let call = provider.expect(DSH_CALL);
    stranger.send(Frame::new(DSH_ITEM, call.id));
    stranger.reply(&call, "0");
    assert!(caller.has_nothing());
    provider.send(Frame::answer(call.id, Err(Error::msg("no"))));
    assert_eq!(caller.expect_failure().row.as_deref(), Some("row-0"));
}

#[test]
fn a_call_that_uses_state_is_not_cancelled() {
    let kernel = new_kernel();
    let [provider, caller] = [0, 1].map(|place| Row::live(&kernel, place));
    provider.open(DSH_PROVIDE, Frame { flags: DSH_FLAG_STATEFUL, ..Frame::default() });
    let own_id = caller.begin(DSH_CALL);
    let call = provider.expect(DSH_CALL);
    caller.send(Frame::new(DSH_CANCEL, own_id));
    provider.expect(DSH_CREDIT);
    provider.reply(&call, "0");
    assert!(provider.has_nothing() && caller.has_nothing());
    assert!(kernel.state().calls.is_empty());
}

#[test]
fn a_lost_process_fails_its_calls_and_keeps_its_registrations() {
    let kernel = new_kernel();
    let [provider, caller] = [0, 1].map(|place| Row::live(&kernel, place));
    provider.begin(DSH_PROVIDE);
    caller.begin(DSH_CALL);
    kernel.state().receive(Input::Lost(provider.id, "was killed".into()));
    assert_eq!(caller.expect_failure().message, "the process of row `row-0` was killed");
    caller.begin(DSH_CALL);
    assert_eq!(caller.expect_failure().facts["delivered"], false);
}

#[test]
fn cancelling_any_call_of_any_tree_reaches_exactly_those_below_it() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let kernel = new_kernel();
        let row = Row::live(&kernel, 0);
        row.begin(DSH_PROVIDE);
        // Each call's id at the caller, and the kernel's ids of it and of all above it.
        let mut calls: Vec<(u64, Vec<Id>)> = Vec::new();
        for _ in 0..12 {
            let above = calls.get(random.usize(..=calls.len()));
            let mut line = above.map(|(_, line)| line.clone()).unwrap_or_default();
            let parent = line.last().copied().unwrap_or(0);
            let own_id = row.open(DSH_CALL, Frame { parent, ..Frame::default() });
            line.push(row.expect(DSH_CALL).id);
            calls.push((own_id, line));
        }
        let (own_id, line) = &calls[random.usize(..calls.len())];
        row.send(Frame::new(DSH_CANCEL, *own_id));

        let frames = row.received.take();
        let mut cancelled: Vec<_> =
            frames.iter().filter(|it| it.kind == DSH_CANCEL).map(|it| it.id).collect();
        cancelled.sort();
        let below = calls.iter().filter(|(_, other)| other.starts_with(line));
        let expected: Vec<_> = below.map(|(_, other)| other[other.len() - 1]).collect();
        assert_eq!(cancelled, expected, "seed {seed}");
    }
}
