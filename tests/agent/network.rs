//! Proxies and private authorities. The names exist only for the test's own proxy.

use crate::support::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

/// A proxy that joins every connection to one port, and tells what it was asked for.
fn proxy(port: u16, greet: fn(&mut TcpStream) -> String) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (tell, told) = channel();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = tell.send(greet(&mut client));
            let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            for (mut from, mut to) in
                [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
            {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    (address, told)
}

fn port_of(url: &str) -> u16 {
    url.rsplit(':').next().unwrap().trim().parse().unwrap()
}

#[test]
fn plain_requests_go_to_the_proxy_but_never_those_for_this_machine() {
    let relay = Model::start();
    let rig = Rig::new()
        .with("http_proxy", relay.url.replace("://", "://me:p%40ss@"))
        .with("OLLAMA_HOST", "model.invalid");
    let host = rig.start(&["headless", "--model", "ollama/any", "go"]);
    let head = relay.next().answer("Done.").head;
    assert_has(
        &head,
        &[
            "post http://model.invalid:11434/v1/chat/completions ",
            &"proxy-authorization: Basic bWU6cEBzcw==".to_lowercase(),
        ],
    );
    host.wait().success();
    rig.turn(&["go"], "Direct.");
}

#[test]
fn a_proxy_is_gone_round_only_as_no_proxy_says() {
    let relay = Model::start();
    let args = ["headless", "--model", "ollama/any", "go"];
    let rig = |proxy: &str| {
        let rig = Rig::new().patched(json!([{"id": "retry", "disabled": true}]));
        rig.with("HTTP_PROXY", "").with("http_proxy", proxy).with("OLLAMA_HOST", "model.invalid")
    };
    let hidden = rig(&relay.url);
    let host = hidden.start(&args);
    relay.next().answer("Done.");
    host.wait().success();
    rig("socks://127.0.0.1:1").run(&args).exits(2, &["HTTP_PROXY is not a proxy's address"]);
    rig(&relay.url)
        .with("NO_PROXY", "a.example, *.invalid")
        .run(&args)
        .exits(1, &["model.invalid"]);
    assert!(relay.waiting().is_none());
}

#[test]
fn a_socks_proxy_resolves_the_name() {
    let rig = Rig::new();
    let (address, asked) = proxy(port_of(&rig.model.url), |client| {
        let mut request = [0; 256];
        assert!(client.read(&mut request).unwrap() >= 3);
        client.write_all(&[5, 0]).unwrap();
        let count = client.read(&mut request).unwrap();
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
        String::from_utf8_lossy(&request[5..count - 2]).into()
    });
    rig.with("ALL_PROXY", format!("socks5h://{address}"))
        .with("DEEPSEEK_BASE_URL", "http://model.invalid")
        .turn(&["go"], "Done.");
    assert_eq!(asked.recv().unwrap(), "model.invalid");
}

#[test]
fn tls_goes_through_a_tunnel_and_trusts_a_private_authority_only_if_it_is_named() {
    let tls = Tls::new("model.invalid");
    let certificate = tls.certificate.clone();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, asked) = proxy(listener.local_addr().unwrap().port(), |client| {
        let head: Vec<_> = BufReader::new(&*client)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").unwrap();
        head.join("\n")
    });
    std::thread::spawn(move || {
        let mut open = Vec::new();
        for socket in listener.incoming().flatten() {
            let mut stream = tls.accept(socket);
            let events =
                "data: {\"choices\":[{\"delta\":{\"content\":\"Secure.\"}}]}\n\ndata: [DONE]\n\n";
            let _ = stream.read(&mut [0]).and_then(|_| {
                write!(
                    stream,
                    "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{events}",
                    events.len()
                )
            });
            open.push(stream);
        }
    });
    let rig = || {
        Rig::new().with("HTTPS_PROXY", &address).with("DEEPSEEK_BASE_URL", "https://model.invalid")
    };
    rig().run(&["headless", "go"]).exits(1, &["set SSL_CERT_FILE"]);
    assert_has(&asked.recv().unwrap(), &["CONNECT model.invalid:443 "]);
    for variable in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"] {
        let rig = rig();
        let authority = rig.write("authority.pem", &certificate);
        assert_eq!(
            rig.with(variable, authority).run(&["headless", "go"]).success().stdout,
            "Secure.\n"
        );
    }
}
