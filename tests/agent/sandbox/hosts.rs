//! The network by host, and the grants that last.

use super::*;
use std::net::TcpListener;

fn site(rig: &Rig, address: &str) -> Site {
    rig.write("site/page", "served");
    Site::serve(rig.root.join("site"), address)
}

#[test]
fn net_opens_one_host_and_a_refusal_names_it_even_through_a_pipe() {
    for rig in rigs().filter(|_| installed(&["curl"])) {
        let [wanted, other, local] =
            ["127.0.0.2", "127.0.0.3", "127.0.0.1"].map(|it| site(&rig, it));
        let get = |site: &Site| format!("curl -sS {}/page 2>&1 | cat", site.url);
        let database = format!("net:localhost:{}", local.port);
        let mut talk = rig.converse(&["--allow", "host:127.0.0.2"]);
        assert_has(&talk.bash(&get(&wanted)), &[&format!("`net:127.0.0.2:{}`", wanted.port)]);
        assert_has(&talk.bash(&get(&local)), &[&format!("`{database}`")]);
        talk.end().success();

        let mut talk = rig.converse(&["--allow", &format!("net:127.0.0.2,{database}")]);
        assert_eq!(talk.bash(&get(&wanted)), "served");
        assert_eq!(talk.bash(&format!("curl -s --proxytunnel {}/page", wanted.url)), "served");
        assert_eq!(talk.bash(&get(&local)), "served");
        assert_has(&talk.bash(&get(&other)), &["`net:127.0.0.3:"]);
        talk.bash(&format!("curl -sS --noproxy '*' {}/page", other.url));
        assert_eq!([&wanted, &other, &local].map(|site| site.count("GET")), [2, 0, 1]);
    }
}

#[test]
fn a_host_is_reached_through_the_persons_own_proxy() {
    use std::io::{BufRead, BufReader, Write};
    if !installed(&["curl"]) {
        return;
    }
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let rig =
        Rig::new().with("HTTPS_PROXY", format!("http://me:s3cr3t@{}", proxy.local_addr().unwrap()));
    let mut talk = rig.converse(&["--allow", "net:*.docs.invalid"]);
    talk.begin(
        "bash",
        json!({"command": "curl -s http://www.docs.invalid/; env | grep -c s3cr3t || true"}),
    );
    let socket = proxy.accept().unwrap().0;
    let mut lines = BufReader::new(&socket).lines().map(Result::unwrap);
    let mut head = || lines.by_ref().take_while(|it| !it.is_empty()).collect::<Vec<_>>().join("\n");
    assert_has(&head(), &["CONNECT www.docs.invalid:80 ", "proxy-authorization: Basic"]);
    (&socket).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    assert_has(&head(), &["GET / HTTP/1.1"]);
    (&socket).write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\nserved").unwrap();
    assert_eq!(talk.resume(), "served0\n");
}

#[test]
fn a_lasting_host_applies_by_itself_until_it_is_revoked_and_older_grants_stay_as_narrow() {
    if !installed(&["curl"]) {
        return;
    }
    let rig = Rig::new();
    let [wanted, other] = ["127.0.0.2", "127.0.0.3"].map(|it| site(&rig, it));
    let stored = json!({rig.workspace.display().to_string(): ["network", "host:127.0.0.3", "net:127.0.0.2"]});
    rig.write("user/state/grants.json", stored.to_string());
    let mut talk = rig.converse(&["--allow", "path:../extra"]);
    assert_has(&talk.request().messages()[0].to_string(), &["net:127.0.0.2"]);
    assert_eq!(talk.bash(&format!("curl -s {}/page", wanted.url)), "served");
    assert_has(&talk.bash(&format!("curl -sf {}/page", other.url)), &["`net:127.0.0.3:"]);
    talk.job("sleep 600");

    let listed = rig.ctl(&["grants"]).success().stdout;
    assert_has(
        &listed,
        &["path:../extra ", "for session", "net:127.0.0.2 ", "always in this folder"],
    );
    rig.ctl(&["grants", "revoke", "net:127.0.0.2"]).success();
    rig.ctl(&["grants", "revoke", "net:127.0.0.2"]).exits(2, &["is not approved"]);
    talk.call("job_list", json!({}));
    assert_has(&talk.call("job_list", json!({})), &["There are no jobs"]);
    assert_has(&talk.bash(&format!("curl -sf {}/page", wanted.url)), &["`net:127.0.0.2:"]);
    assert_eq!([wanted.count("GET"), other.count("GET")], [1, 0]);
    assert!(!String::from_utf8_lossy(&rig.read("user/state/grants.json")).contains("net:"));
}
