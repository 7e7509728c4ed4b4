//! Whether a step's own work grows with its session. `cargo bench --bench steps`

#![allow(dead_code, unused_imports, clippy::print_stdout, reason = "it shares the tests' support")]

#[path = "../support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::time::Instant;
use support::*;

fn median(samples: &[f64]) -> f64 {
    let mut samples = samples.to_vec();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// One host, and the server's end of its connection.
struct Stepper {
    socket: BufReader<std::net::TcpStream>,
    step: usize,
    _running: (Process, Rig),
}

impl Stepper {
    fn start() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let rig = Rig::new().with("DEEPSEEK_BASE_URL", url).with("DSH_SKIP_INVARIANTS", true);
        rig.write("workspace/a", "one line\n");
        let host = rig.start(&["headless", "--max-steps", "20000", "go"]);
        let socket = BufReader::new(listener.accept().unwrap().0);
        socket.get_ref().set_nodelay(true).unwrap();
        let mut stepper = Self { socket, step: 0, _running: (host, rig) };
        stepper.skip_request();
        stepper
    }

    fn skip_request(&mut self) {
        let head = (&mut self.socket).lines().map(Result::unwrap).take_while(|it| !it.is_empty());
        let length = head.filter_map(|it| it.strip_prefix("content-length: ")?.parse().ok()).last();
        std::io::copy(&mut (&mut self.socket).take(length.unwrap()), &mut std::io::sink()).unwrap();
    }

    /// The microseconds from a reply to the first byte of the next request.
    fn step(&mut self) -> f64 {
        self.step += 1;
        let arguments = json!({"file_path": "a", "limit": self.step % 99 + 1}).to_string();
        let delta = json!({"tool_calls": [call_delta(&self.step.to_string(), "read", &arguments)]});
        let event =
            json!({"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls"}]});
        let body = format!("data: {event}\n\ndata: [DONE]\n\n");
        let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length";
        let reply = format!("{head}: {}\r\n\r\n{body}", body.len());
        let started = Instant::now();
        self.socket.get_mut().write_all(reply.as_bytes()).unwrap();
        self.socket.fill_buf().unwrap();
        let spent = started.elapsed().as_secs_f64() * 1e6;
        self.skip_request();
        spent
    }
}

/// Two sessions that take turns meet the same noise, and the same cold caches.
fn main() {
    let mut young = Stepper::start();
    let mut old = Stepper::start();
    (0..50).for_each(|_| _ = young.step());
    let alone: Vec<_> = (0..9_950).map(|_| old.step()).collect();
    report("one session", &alone[50..150], &alone[9_850..]);
    let (early, late): (Vec<_>, Vec<_>) = (0..100).map(|_| (young.step(), old.step())).unzip();
    report("two in turn", &early, &late);
}

fn report(how: &str, early: &[f64], late: &[f64]) {
    let early = median(early);
    let late = median(late);
    println!(
        "own work, {how}: {early:.0} µs at step 100, {late:.0} µs at 10,000 ({:.2}x)",
        late / early
    );
}
