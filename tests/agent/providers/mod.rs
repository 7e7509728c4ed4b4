//! Models and their providers, on the three wires.

mod catalogue;
mod published;
mod refusals;
mod replies;
mod requests;
mod streams;
mod strict;
mod wires;

use crate::support::*;

/// Every provider has a key, and the rig's model as its address.
fn rig() -> Rig {
    let mut rig = Rig::new();
    let url = rig.model.url.clone();
    for (key, address) in [
        ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
        ("OPENROUTER_API_KEY", "OPENROUTER_BASE_URL"),
        ("GEMINI_API_KEY", "GEMINI_BASE_URL"),
        ("AZURE_API_KEY", "AZURE_BASE_URL"),
        ("AWS_BEARER_TOKEN_BEDROCK", "BEDROCK_BASE_URL"),
        ("MISTRAL_API_KEY", "MISTRAL_BASE_URL"),
        ("XAI_API_KEY", "XAI_BASE_URL"),
        ("GROQ_API_KEY", "GROQ_BASE_URL"),
        ("MOONSHOT_API_KEY", "MOONSHOT_BASE_URL"),
        ("ZAI_API_KEY", "ZAI_BASE_URL"),
        ("DASHSCOPE_API_KEY", "DASHSCOPE_BASE_URL"),
        ("LM_API_TOKEN", "LMSTUDIO_BASE_URL"),
    ] {
        rig = rig.with(key, KEY).with(address, &url);
    }
    let port = url.rsplit(':').next().unwrap();
    rig.with("OPENAI_API_KEY", KEY)
        .with("OPENAI_BASE_URL", format!("{url}/v1/responses"))
        .with("OLLAMA_HOST", &url)
        .with("LLAMA_ARG_PORT", port)
        .patched(json!([{"id": "retry", "config": {"initialDelayMs": 1}}]))
}

#[derive(Clone, Copy, PartialEq)]
enum Wire {
    Chat,
    Responses,
    Messages,
}

fn wire_of(request: &Request) -> Wire {
    match request.path().rsplit('/').next().unwrap() {
        "messages" => Wire::Messages,
        "responses" => Wire::Responses,
        _ => Wire::Chat,
    }
}

/// Replies with text, in the request's own wire.
fn say(request: Request, text: &str) -> Request {
    let events = match wire_of(&request) {
        Wire::Chat => return request.answer(text),
        Wire::Responses => {
            let content = json!([{"type": "output_text", "text": text}]);
            response(&[json!({"type": "message", "id": "m", "content": content})])
        }
        Wire::Messages => {
            let delta = json!({"type": "text_delta", "text": text});
            message(&[(json!({"type": "text", "text": ""}), vec![delta])], "end_turn")
        }
    };
    play(request, &events)
}

/// Replies with calls, each an id, a name and arguments.
fn call_all(mut request: Request, calls: &[(&str, &str, &str)]) -> Request {
    let events = match wire_of(&request) {
        Wire::Chat => {
            for (index, (id, name, arguments)) in calls.iter().enumerate() {
                request.delta(
                    json!({"tool_calls": [with(call_delta(id, name, arguments), "index", index)]}),
                );
            }
            request.finish("tool_calls").done();
            return request;
        }
        Wire::Responses => {
            let mut items = Vec::new();
            for (id, name, arguments) in calls {
                items.push(json!({"type": "function_call", "id": format!("f{id}"), "call_id": id, "name": name, "arguments": arguments}));
            }
            response(&items)
        }
        Wire::Messages => {
            let blocks: Vec<_> =
                calls.iter().map(|(id, name, arguments)| tool_use(id, name, arguments)).collect();
            message(&blocks, "tool_use")
        }
    };
    play(request, &events)
}

fn call(request: Request, name: &str, arguments: &str) -> Request {
    call_all(request, &[("t1", name, arguments)])
}

fn refuse(mut request: Request, status: u16, reason: &str) -> Request {
    request.refuse(status, "", json!({"error": {"message": reason}}).to_string());
    request
}

/// What `dsh-host models` says of each model.
fn listed(rig: &Rig, args: &[&str]) -> Vec<Value> {
    json_lines(&rig.run(&[&["models", "--json"], args].concat()).success().stdout)
}

fn play(mut request: Request, events: &[Value]) -> Request {
    events.iter().for_each(|event| _ = request.event(event.clone()));
    request.raw(b"");
    request
}

/// A whole reply in Messages. Each block is its start and its deltas.
fn message(blocks: &[(Value, Vec<Value>)], stop: &str) -> Vec<Value> {
    let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 4000, "cache_creation_input_tokens": 200, "output_tokens": 1});
    let mut events = vec![
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "ping"}),
    ];
    for (index, (start, deltas)) in blocks.iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.extend(
            deltas.iter().map(
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ),
        );
    }
    events.extend([json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 30}}), json!({"type": "message_stop"})]);
    events
}

fn tool_use(id: &str, name: &str, arguments: &str) -> (Value, Vec<Value>) {
    (
        json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
        vec![json!({"type": "input_json_delta", "partial_json": arguments})],
    )
}

fn response(items: &[Value]) -> Vec<Value> {
    let usage = json!({"input_tokens": 4000, "input_tokens_details": {"cached_tokens": 3000, "cache_write_tokens": 900}, "output_tokens": 30});
    let done = items.iter().map(|item| json!({"type": "response.output_item.done", "item": item}));
    done.chain([json!({"type": "response.completed", "response": {"usage": usage}})]).collect()
}

/// A PNG of noise.
fn picture(width: u32, height: u32) -> Vec<u8> {
    let mut file = std::io::Cursor::new(Vec::new());
    image::GrayImage::from_fn(width, height, |_, _| [fastrand::u8(..)].into())
        .write_to(&mut file, image::ImageFormat::Png)
        .unwrap();
    file.into_inner()
}
