//! Fetching and searching, against servers of the test's own.

use crate::support::*;

fn rig(config: Value) -> (Rig, Model) {
    (Rig::new().patched(json!([{"id": "web", "config": config}])), Model::start())
}

#[test]
fn a_page_comes_as_markdown_after_redirects_and_bad_ones_fail_alone() {
    let (rig, site) = rig(json!({"allowHosts": ["*"], "allowPrivate": ["127.0.0.1"]}));
    let mut talk = rig.converse(&[]);
    let mut fetch = |answers: &[(u16, &str, &[u8])]| {
        talk.begin("web_fetch", json!({"url": format!("{}/a/b#part", site.url)}));
        answers.iter().for_each(|(status, header, body)| {
            site.next().refuse(*status, &format!("{header}\r\n"), body)
        });
        talk.resume()
    };
    let html = b"<script>hidden()</script><h1>Caf\xe9</h1><p>See <a href='/x'>this</a>.</p>";
    let page = fetch(&[
        (302, "location: ../c d", b""),
        (200, "content-type: text/html; charset=ISO-8859-1", html),
    ]);
    assert_eq!(page, format!("<url>{}/c%20d</url>\n# Café\n\nSee [this](/x).", site.url));
    let html = b"<meta charset='latin1'><table><tr><td>\xe9<td>b<tr><td>c<td>d</table><pre>a_b\n  *c*</pre>";
    assert_has(
        &fetch(&[(200, "content-type: text/html", html)]),
        &["| é | b |\n", "| c | d |", "```\na_b\n  *c*\n```"],
    );
    assert_has(&fetch(&[(404, "content-type: text/plain", b"gone")]), &["HTTP 404: gone"]);
    assert_has(&fetch(&[(200, "content-type: image/png", b"")]), &["not text"]);
    assert_has(&fetch(&[(302, "location: file:///a", b"")]), &["not an http or https address"]);
    assert_has(&fetch(&[(302, "location: /", &b""[..]); 6]), &["more than 5 times"]);
    let deep = fetch(&[(200, "content-type: text/html", "<span>".repeat(50_000).as_bytes())]);
    assert!(deep.starts_with("<url>") || deep.contains("the page cannot be read"), "{deep}");
    assert_has(
        &fetch(&[(200, "content-type: text/plain", "word ".repeat(1_100_000).as_bytes())]),
        &["bytes cut; all of it is in", "cut at 5 MB"],
    );
    talk.end().success();
}

#[test]
fn a_new_host_is_asked_for_and_a_private_one_is_refused_however_it_is_reached() {
    let (rig, site) = rig(json!({"allowPrivate": ["127.0.0.1"]}));
    let port = site.url.rsplit(':').next().unwrap();
    let mut talk = rig.converse(&[]);
    assert_has(&talk.call("web_fetch", json!({"url": site.url})), &["needs the person's approval"]);
    for host in ["localhost", "[::ffff:127.0.0.1]"] {
        assert_has(
            &talk.call("web_fetch", json!({"url": format!("http://{host}:{port}")})),
            &["is a private address", "allowPrivate"],
        );
    }
    talk.end().exits(3, &["--allow 'host:127.0.0.1'"]);
    assert_eq!(of_type(&rig.log(), "approval/asked").len(), 1, "a private one is not asked for");

    for (allowed, target, refusal) in [
        ("host:127.0.0.1", "other.invalid", "approval"),
        ("network", "localhost", "private address"),
    ] {
        let mut talk = rig.converse(&["--allow", allowed]);
        talk.begin("web_fetch", json!({"url": site.url}));
        site.next().refuse(307, &format!("location: http://{target}:{port}/\r\n"), "");
        assert_has(&talk.resume(), &[refusal]);
    }
    assert!(site.waiting().is_none());
}

#[test]
fn each_search_provider_is_asked_in_its_own_way() {
    let result = json!({"title": "Title", "url": "https://example.com/", "description": "Text", "content": "Text"});
    for (provider, sent, found) in [
        ("brave", "get /?q=a%26b&count=8 http/1.1", json!({"web": {"results": [result]}})),
        ("tavily", "authorization: bearer search-key", json!({"results": [result]})),
        ("searxng", "get /?q=a%26b&format=json ", json!({"results": [result]})),
    ] {
        let engine = Model::start();
        let (rig, _) = rig(json!({"search": {"provider": provider, "url": engine.url}}));
        assert_eq!(
            rig.converse(&[]).request().tools().contains(&"web_search"),
            provider == "searxng"
        );
        let rig = rig.with("BRAVE_API_KEY", "search-key").with("TAVILY_API_KEY", "search-key");
        let mut talk = rig.converse(&[]);
        talk.begin("web_search", json!({"queries": ["a&b"]}));
        let mut request = engine.next();
        assert_has(&request.head, &[sent]);
        request.refuse(200, "", found.to_string());
        assert_eq!(talk.resume(), "# a&b\n- Title\n  https://example.com/\n  Text\n");
        talk.begin("web_search", json!({"queries": ["again"]}));
        engine.next().refuse(403, "", "Forbidden");
        assert_eq!(talk.resume().contains("`search.formats`"), provider == "searxng");
    }
}
