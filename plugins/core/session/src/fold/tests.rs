use super::*;
use dsh_abi::message::{Block, ToolCall};
use dsh_abi::session::History;

fn new_fold() -> Fold {
    Fold::new(&SessionHeader::new("/workspace".into()))
}

fn record(event: &impl LogEvent) -> Record {
    Record::new(event).unwrap()
}

fn append(fold: &mut Fold, mut events: Vec<Record>) -> Result<Vec<Record>> {
    for (event, seq) in events.iter_mut().zip(fold.length()..) {
        event.seq = seq;
    }
    fold.append(&events)?;
    Ok(events)
}

fn said(text: &str) -> Record {
    record(&UserMessage(Message::user(text)))
}

fn calling(id: &str, arguments: &str) -> Record {
    let call = ToolCall { id: id.into(), name: "bash".into(), arguments: arguments.into() };
    record(&AssistantMessage {
        at: Position::default(),
        message: Message::assistant("a", "b", vec![Block::ToolCall(call)]),
        usage: Some(Usage { input_tokens: 10, ..Usage::default() }),
        interrupted: false,
    })
}

fn result(id: &str) -> Record {
    record(&ToolResult::failed(Position::default(), id, &dsh_abi::Error::msg("no")))
}

fn step(turn: u32, step: u32, arguments: &str) -> Vec<Record> {
    let at = Position { turn, step };
    let start = record(&StepStart { at, loop_name: "loop".into() });
    vec![start, calling("c", arguments), result("c"), record(&StepEnd(at))]
}

#[test]
fn a_message_between_a_call_and_its_result_changes_nothing() {
    let mut fold = new_fold();
    append(&mut fold, vec![said("go"), calling("c", "{}")]).unwrap();
    let error = append(&mut fold, vec![record(&TurnStart { turn: 9 }), said("wait")]).unwrap_err();
    assert!(error.message.contains("between call `c` and its result"), "{error}");
    assert_eq!((fold.length(), fold.state().at.turn), (2, 0));
    assert!(append(&mut fold, vec![result("other")]).is_err());
    append(&mut fold, vec![result("c"), said("now")]).unwrap();
    assert!(fold.open_calls.is_empty());
}

#[test]
fn only_equal_steps_in_a_row_count_as_repeats() {
    let mut fold = new_fold();
    let mut counts = Vec::new();
    for (number, arguments) in (1..).zip(["a", "a", "a", "b", "a"]) {
        append(&mut fold, step(1, number, arguments)).unwrap();
        counts.push(fold.state().repeats);
    }
    assert_eq!(counts, [1, 2, 3, 1, 1]);
}

#[test]
fn a_turn_that_the_person_did_not_start_spends_on() {
    let mut fold = new_fold();
    let mut spent = Vec::new();
    for (turn, message) in
        (1..).zip([Message::user("go"), Message::from_plugin("job", "done"), Message::user("more")])
    {
        let queued = InboxSpliced {
            target: Queue::NextStep,
            start: 0,
            removed_count: 1,
            inserted: vec![message],
            outcome: None,
        };
        append(&mut fold, vec![record(&queued), record(&TurnStart { turn })]).unwrap();
        append(&mut fold, step(turn, 1, "{}")).unwrap();
        let state = fold.state();
        spent.push((state.turn_usage["a/b"].input_tokens, state.earlier_steps));
    }
    assert_eq!(spent, [(10, 0), (20, 1), (10, 0)]);
    assert_eq!(fold.summary.usage["a/b"].input_tokens, 30);
}

#[test]
fn the_state_names_the_latest_event_of_each_rare_type() {
    let mut fold = new_fold();
    append(&mut fold, vec![record(&TurnStart { turn: 1 }), record(&TurnStart { turn: 2 })])
        .unwrap();
    append(&mut fold, step(2, 1, "{}")).unwrap();
    assert_eq!(fold.state().latest, Some(BTreeMap::from([(TurnStart::TYPE.into(), 1)])));
}

#[test]
fn any_run_of_messages_and_masks_shows_what_the_plain_definition_does() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fold = new_fold();
        let mut log: Vec<Record> = Vec::new();
        let expected = |log: &[Record], before: u64| {
            let earlier = log.iter().filter(|event| event.seq < before);
            let seen = visible(earlier.map(|event| (event.seq, event.mask(), ())));
            seen.into_iter().map(|(seq, ())| seq).collect::<Vec<_>>()
        };
        for _ in 0..30 {
            let seen = expected(&log, u64::MAX);
            let mut event = said("text");
            if !seen.is_empty() && random.u8(..3) == 0 {
                let first = random.usize(..seen.len());
                let last = random.usize(first..seen.len());
                event.surface_op =
                    Some(SurfaceOp::Mask(Mask { start: seen[first], end: seen[last] }));
            }
            log.extend(append(&mut fold, vec![event]).unwrap());
            let before = random.u64(..=fold.length());
            let page = fold.surface.page(before, History::default()).unwrap();
            assert_eq!(page.seqs, expected(&log, before), "seed {seed}");
        }
    }
}
