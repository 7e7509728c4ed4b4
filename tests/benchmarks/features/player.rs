//! A model that plays scripts on any wire. Its replies are rendered beforehand, and it parses no
//! request, so that it costs a run next to nothing.

use crate::support::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

/// The last reply of the first script.
pub const END: &str = "FINISHED";
const MARK: &str = "zq_";

#[derive(Clone, Copy, Default)]
pub enum Wire {
    #[default]
    Chat,
    Responses,
    Messages,
}

/// Text in chunks, and then a call.
pub struct Step {
    pub chunks: Vec<String>,
    pub call: (&'static str, Value),
}

impl From<(&'static str, Value)> for Step {
    fn from(call: (&'static str, Value)) -> Self {
        Self { chunks: Vec::new(), call }
    }
}

/// The task that has the model play a script.
pub fn task(script: usize) -> String {
    place(script, 0)
}

/// Call ids have this form too, so the last one in a request says where its session stands.
fn place(script: usize, step: usize) -> String {
    format!("{MARK}{script}_{step}_")
}

pub struct Player {
    pub url: String,
    pub certificate: Option<String>,
    pub first_request: Arc<OnceLock<Instant>>,
}

/// Is told of each request of the first script, with its step and its body, before the reply.
pub type Watcher = Box<dyn Fn(usize, &[u8]) + Send + Sync>;

impl Player {
    pub fn start(wire: Wire, tls: bool, scripts: &[Vec<Step>], watch: Watcher) -> Self {
        let render = |(script, steps): (usize, &Vec<Step>)| {
            let calls = steps.iter().zip(1..).map(|(step, next)| {
                wire.reply(&step.chunks, Some((&place(script, next), &step.call)))
            });
            let last = if script == 0 { END } else { "Done." };
            calls.chain([wire.reply(&[last.into()], None)]).collect()
        };
        let replies: Vec<Vec<_>> = scripts.iter().enumerate().map(render).collect();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let first_request = Arc::default();
        let address = listener.local_addr().unwrap();
        let secure = tls.then(|| Tls::new("127.0.0.1"));
        let player = Self {
            url: format!("{}://{address}", if tls { "https" } else { "http" }),
            certificate: secure.as_ref().map(|it| it.certificate.clone()),
            first_request: Arc::clone(&first_request),
        };
        let play = Arc::new(Play { replies, watch, first_request });
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                socket.set_nodelay(true).unwrap();
                let play = play.clone();
                let secure = secure.clone();
                std::thread::spawn(move || match secure {
                    Some(tls) => play.serve(tls.accept(socket)),
                    None => play.serve(socket),
                });
            }
        });
        player
    }
}

struct Play {
    replies: Vec<Vec<Vec<u8>>>,
    watch: Watcher,
    first_request: Arc<OnceLock<Instant>>,
}

impl Play {
    fn serve(&self, stream: impl Read + Write) -> Option<()> {
        let mut stream = BufReader::new(stream);
        let mut body = Vec::new();
        loop {
            let head = (&mut stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty());
            let length = head.filter_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            body.resize(length.last()?, 0);
            stream.read_exact(&mut body).ok()?;
            self.first_request.get_or_init(Instant::now);
            let at = memchr::memmem::rfind(&body, MARK.as_bytes())? + MARK.len();
            let mut numbers = body[at..].split(|byte| *byte == b'_');
            let mut number = || str::from_utf8(numbers.next()?).ok()?.parse::<usize>().ok();
            let script = number()?;
            let step = number()?;
            if script == 0 {
                (self.watch)(step, &body);
            }
            stream.get_mut().write_all(&self.replies[script][step]).ok()?;
        }
    }
}

impl Wire {
    fn reply(self, chunks: &[String], call: Option<(&str, &(&str, Value))>) -> Vec<u8> {
        let call = call.map(|(id, (name, arguments))| (id, *name, arguments.to_string()));
        let events = match self {
            Self::Chat => chat(chunks, call),
            Self::Responses => responses(chunks, call),
            Self::Messages => messages(chunks, call),
        };
        let head =
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked";
        let framed = events.iter().map(|event| {
            let line = format!("data: {event}\n\n");
            format!("{:x}\r\n{line}\r\n", line.len())
        });
        format!("{head}\r\n\r\n{}0\r\n\r\n", framed.collect::<String>()).into()
    }
}

type Call<'a> = Option<(&'a str, &'a str, String)>;

fn chat(chunks: &[String], call: Call) -> Vec<Value> {
    let delta = |delta| json!({"choices": [{"index": 0, "delta": delta}]});
    let text = chunks.iter().map(|text| delta(json!({ "content": text })));
    let call =
        call.map(|(id, name, input)| delta(json!({"tool_calls": [call_delta(id, name, &input)]})));
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 10});
    text.chain(call)
        .chain([json!({"choices": [{"finish_reason": "stop"}], "usage": usage})])
        .collect()
}

fn responses(chunks: &[String], call: Call) -> Vec<Value> {
    let item =
        |kind: &str, item| json!({"type": format!("response.output_item.{kind}"), "item": item});
    let opening = chunks.first().map(|_| item("added", json!({"type": "message", "id": "m"})));
    let text = chunks
        .iter()
        .map(|text| json!({"type": "response.output_text.delta", "item_id": "m", "delta": text}));
    let call = call.map(|(id, name, input)| {
        item(
            "done",
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": input}),
        )
    });
    let usage = json!({"input_tokens": 10, "output_tokens": 10});
    let end = json!({"type": "response.completed", "response": {"usage": usage}});
    opening.into_iter().chain(text).chain(call).chain([end]).collect()
}

fn messages(chunks: &[String], call: Call) -> Vec<Value> {
    let start = |index: u32, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta =
        |index: u32, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let opening = chunks.first().map(|_| start(0, json!({"type": "text", "text": ""})));
    let text = chunks.iter().map(|text| delta(0, json!({"type": "text_delta", "text": text})));
    let call = call.into_iter().flat_map(|(id, name, input)| {
        [
            start(1, json!({"type": "tool_use", "id": id, "name": name, "input": {}})),
            delta(1, json!({"type": "input_json_delta", "partial_json": input})),
        ]
    });
    let usage = json!({"input_tokens": 10, "output_tokens": 10});
    let end =
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage});
    opening
        .into_iter()
        .chain(text)
        .chain(call)
        .chain([end, json!({"type": "message_stop"})])
        .collect()
}
