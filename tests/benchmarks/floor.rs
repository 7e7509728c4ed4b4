//! The least that a harness could do: post the requests, and spawn the commands. It has no sandbox,
//! log or plugins, and trusts its server. `DEEPSEEK_BASE_URL=http://HOST:PORT floor TASK`
#![allow(clippy::print_stdout, reason = "the answer is its output")]

use serde::Deserialize;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::process::Command;

#[derive(Deserialize)]
struct Event {
    choices: [Choice; 1],
}

#[derive(Deserialize)]
struct Choice {
    delta: Delta,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    content: String,
    tool_calls: Vec<Value>,
}

fn main() -> anyhow::Result<()> {
    let address = std::env::var("DEEPSEEK_BASE_URL")?.replace("http://", "");
    let mut server = BufReader::new(std::net::TcpStream::connect(address)?);
    server.get_ref().set_nodelay(true)?;
    let tools = json!([{"function": {"name": "bash", "parameters": {"type": "object"}}}]);
    let task = json!({"role": "user", "content": std::env::args().next_back()});
    let mut body = format!("{{\"tools\":{tools},\"messages\":[{task}");
    loop {
        let head = format!(
            "POST /chat/completions HTTP/1.1\r\ncontent-length: {}\r\n\r\n",
            body.len() + 2
        );
        [&head, &body, "]}"]
            .iter()
            .try_for_each(|part| server.get_mut().write_all(part.as_bytes()))?;
        let mut text = String::new();
        let mut arguments = String::new();
        let mut line = String::new();
        while server.read_line(&mut line)? > 0 && !line.starts_with("data: [DONE]") {
            if let Some(event) = line.strip_prefix("data: ") {
                let Event { choices: [Choice { delta }] } = serde_json::from_str(event)?;
                text += &delta.content;
                arguments.extend(
                    delta.tool_calls.iter().filter_map(|it| it["function"]["arguments"].as_str()),
                );
            }
            line.clear();
        }
        let Ok(call) = serde_json::from_str::<Value>(&arguments) else {
            println!("{text}");
            return Ok(());
        };
        // Without SHELL, bash looks the user up.
        let mut shell = Command::new("bash");
        let output =
            shell.env("SHELL", "/bin/bash").arg("-c").args(call["command"].as_str()).output()?;
        let result = json!({"role": "tool", "content": String::from_utf8_lossy(&output.stdout)});
        body += &format!(",{},{result}", json!({"role": "assistant", "tool_calls": [call]}));
    }
}
