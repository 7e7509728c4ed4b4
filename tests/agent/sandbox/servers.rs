//! Commands reach their own sockets and the agent's own servers, and no others.

use super::*;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

fn check_sockets(rig: &Rig, start: impl FnOnce(&str) -> Process) {
    let name = format!("outside-{}", fastrand::u64(..));
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let named = UnixListener::bind(rig.root.join("socket")).unwrap();
    let nameless =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    rig.write("workspace/own.py", include_str!("../../fixtures/own_sockets.py"));
    rig.write(
        "workspace/own.js",
        "const net = require('net'), server = net.createServer(it => it.end('node works')).listen('node.sock', () =>
           net.connect('node.sock').on('data', it => { console.log(`${it}`); server.close() }))",
    );
    rig.person("ln -s ../socket link.sock; chmod 777 ../socket");
    let port = tcp.local_addr().unwrap().port();
    let script = rig.script(&[bash(&format!(
        "/usr/bin/python3 own.py {port} ../socket {name} && node own.js"
    ))]);
    let results = start(&script).wait().success().tool_results();
    assert_eq!(results, ["own sockets work\nreached: []\nnode works\n"]);
    tcp.set_nonblocking(true)
        .and(named.set_nonblocking(true))
        .and(nameless.set_nonblocking(true))
        .unwrap();
    assert!(tcp.accept().is_err() && named.accept().is_err() && nameless.accept().is_err());
}

#[test]
fn own_sockets_work_and_outside_ones_stay_closed() {
    for rig in rigs().filter(|_| installed(&["/usr/bin/python3", "/usr/bin/node"])) {
        check_sockets(&rig, |script| rig.start(&["headless", "--patch", script, "--json", "go"]));
    }
}

#[test]
fn own_sockets_also_work_where_a_container_forbids_borrowing_them() {
    if !installed(&["/usr/bin/python3", "/usr/bin/node"]) {
        return;
    }
    let old = json!({"id": "sandbox", "config": {"namespaces": false, "maxAbi": 4}});
    let rig = Rig::new().patched(json!([old, {"id": "bwrap", "disabled": true}]));
    rig.exec("", "cc", &[&fixture("as_container.c"), "-o", "container"]);
    check_sockets(&rig, |script| {
        let arguments = [BINARY, "headless", "--patch", script, "--json", "go"];
        Process::start(&mut rig.command(rig.root.join("container").to_str().unwrap(), &arguments))
    });
}

#[test]
fn chromium_runs_on_an_older_kernel() {
    for namespaces in [true, false].into_iter().filter(|_| installed(&["chromium"])) {
        let old = json!({"id": "sandbox", "config": {"namespaces": namespaces, "maxAbi": 4}});
        // The path of its socket must be short.
        let rig = Rig::new()
            .with("TMPDIR", "/tmp")
            .patched(json!([old, {"id": "bwrap", "disabled": true}]));
        let result = rig.bash("chromium --headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom 'data:text/html,<script>document.write(6*7)</script>' 2>errors || tail errors");
        assert_has(&result, &["<body>42"]);
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[test]
fn no_grant_moves_a_command_away_from_the_agents_own_servers() {
    let grants = ["workspace-write", "network", "path:../extra", "danger-full-access"];
    for rig in two_rigs().filter(|_| installed(&["python3", "curl"])) {
        rig.patch(json!([{"id": "approval", "config": {"allow": [grants[1], grants[2], grants[3], "tool:publish_port"]}}]));
        rig.write("workspace/page", "served");
        let mut talk = rig.converse(&[]);
        for grant in grants {
            let port = free_port();
            let server = json!({"command": format!("python3 -m http.server -b 127.0.0.1 {port}"), "run_in_background": true});
            talk.call("bash", escalated(("bash", server), grant).1);
            let fetch = format!("until curl -sf localhost:{port}/page; do sleep 0.05; done");
            for other in grants {
                assert_eq!(talk.bash_with(other, &fetch), "served", "from {other} to {grant}");
            }
            let published = talk.call("publish_port", json!({ "port": port }));
            let mut browser = TcpStream::connect(published.rsplit('/').next().unwrap()).unwrap();
            browser.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
            let mut page = String::new();
            browser.read_to_string(&mut page).unwrap();
            assert!(page.ends_with("served"), "{page}");
        }
        let nothing = talk.call("publish_port", json!({"port": free_port()}));
        assert_has(&nothing, &["nothing in the sandbox answers"]);
    }
}
