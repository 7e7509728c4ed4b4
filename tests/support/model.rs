//! A Chat Completions server whose every reply the test writes.

use super::*;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

pub struct Model {
    pub url: String,
    requests: Receiver<Request>,
    listener: TcpListener,
    about: Arc<Mutex<About>>,
}

/// What the server says of its models, by path, and the paths that it has been asked for.
#[derive(Default)]
struct About {
    pages: HashMap<String, Value>,
    asked: Vec<String>,
}

/// Ends its thread, or a whole suite would use up an ordinary user's descriptors.
impl Drop for Model {
    fn drop(&mut self) {
        _ = nix::sys::socket::shutdown(
            std::os::fd::AsRawFd::as_raw_fd(&self.listener),
            nix::sys::socket::Shutdown::Both,
        );
    }
}

pub struct Request {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub body: Value,
    /// The client's port, which tells connections apart.
    pub connection: u16,
    socket: TcpStream,
    streaming: bool,
}

impl Model {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = channel();
        let about = Arc::<Mutex<About>>::default();
        let shared = about.clone();
        let accepting = listener.try_clone().unwrap();
        std::thread::spawn(move || {
            for socket in accepting.incoming().map_while(Result::ok) {
                let sender = sender.clone();
                let about = shared.clone();
                std::thread::spawn(move || read_requests(&socket, &sender, &about));
            }
        });
        Self { url, requests, listener, about }
    }

    /// Answers requests for this path, which the test then does not see.
    pub fn publish(&self, path: &str, page: Value) {
        self.about.lock().unwrap().pages.insert(path.into(), page);
    }

    pub fn asked(&self) -> Vec<String> {
        self.about.lock().unwrap().asked.clone()
    }

    #[track_caller]
    pub fn next(&self) -> Request {
        self.requests.recv_timeout(PATIENCE).expect("the model was not asked")
    }

    pub fn all(self) -> impl Iterator<Item = Request> {
        std::iter::from_fn(move || self.requests.recv().ok())
    }

    pub fn waiting(&self) -> Option<Request> {
        self.requests.try_recv().ok()
    }
}

fn read_requests(socket: &TcpStream, sender: &Sender<Request>, about: &Mutex<About>) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let mut reader = BufReader::new(socket);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            reader.read_line(&mut head).ok().filter(|count| *count > 0)?;
        }
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).ok()?;
        let body = serde_json::from_slice(&body).unwrap_or_default();
        let connection = socket.peer_addr().ok()?.port();
        let mut request =
            Request { head, body, connection, socket: socket.try_clone().ok()?, streaming: false };
        let path = request.path().to_owned();
        let mut about = about.lock().unwrap();
        if let Some(page) = about.pages.get(&path) {
            request.refuse(200, "", page.to_string());
        } else if ["/models", "/props", "/api/show", "/api/ps"]
            .iter()
            .any(|part| path.contains(part))
        {
            request.refuse(404, "", "");
        } else {
            sender.send(request).ok()?;
            continue;
        }
        about.asked.push(path);
    }
}

pub fn call_delta(id: &str, name: &str, arguments: &str) -> Value {
    json!({"index": 0, "id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

impl Request {
    pub fn path(&self) -> &str {
        self.head.split(' ').nth(1).unwrap_or_default()
    }

    pub fn messages(&self) -> &[Value] {
        self.body["messages"].as_array().unwrap()
    }

    pub fn last_text(&self) -> &str {
        self.messages().last().unwrap()["content"].as_str().unwrap()
    }

    pub fn tools(&self) -> Vec<&str> {
        self.body["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["function"]["name"].as_str().unwrap())
            .collect()
    }

    /// As providers demand: each call is followed by its result, and no result stands alone.
    #[track_caller]
    pub fn assert_paired(&self) {
        let mut open = std::collections::VecDeque::new();
        for message in self.messages() {
            assert_eq!(message.get("tool_call_id"), open.pop_front(), "{}", self.body);
            open.extend(message["tool_calls"].as_array().into_iter().flatten().map(|it| &it["id"]));
        }
        assert!(open.is_empty(), "{}", self.body);
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        if !std::mem::replace(&mut self.streaming, true) {
            let _ = self.socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n");
        }
        let _ = self
            .socket
            .write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat());
        self
    }

    pub fn event(&mut self, event: Value) -> &mut Self {
        self.raw(format!("data: {event}\n\n").as_bytes())
    }

    pub fn delta(&mut self, delta: Value) -> &mut Self {
        self.event(json!({"choices": [{"index": 0, "delta": delta}]}))
    }

    pub fn finish(&mut self, reason: &str) -> &mut Self {
        self.event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}))
    }

    pub fn done(&mut self) -> &mut Self {
        self.raw(b"data: [DONE]\n\n").raw(b"")
    }

    pub fn answer(mut self, text: &str) -> Self {
        self.delta(json!({ "content": text })).finish("stop").done();
        self
    }

    pub fn call(mut self, name: &str, arguments: Value) -> Self {
        let id = format!("call_{}", self.messages().len());
        self.delta(json!({"tool_calls": [call_delta(&id, name, &arguments.to_string())]}))
            .finish("tool_calls")
            .done();
        self
    }

    pub fn bash(self, command: &str) -> Self {
        self.call("bash", json!({ "command": command }))
    }

    pub fn refuse(&mut self, status: u16, headers: &str, body: impl AsRef<[u8]>) {
        let body = body.as_ref();
        let response = format!(
            "HTTP/1.1 {status} Whatever\r\n{headers}content-length: {}\r\n\r\n",
            body.len()
        );
        let _ = self.socket.write_all(&[response.as_bytes(), body].concat());
    }

    pub fn hang_up(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
