//! The only HTML that a page takes from anywhere. All that was written in the text stays text.

use dsh_abi::transcript::extension;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use serde_json::{Value, json};
use synoptic::TokOpt;

const SYNTAX: Options = Options::ENABLE_TABLES.union(Options::ENABLE_STRIKETHROUGH);
const MAX_HIGHLIGHTED_BYTES: usize = 50_000;

pub fn html(text: &str) -> String {
    let mut events = Vec::new();
    let mut language = None;
    let mut links = Vec::new();
    for event in Parser::new_ext(text, SYNTAX) {
        match event {
            Event::Html(text) | Event::InlineHtml(text) => events.push(Event::Text(text)),
            Event::Start(Tag::HtmlBlock) => events.push(Event::Start(Tag::Paragraph)),
            Event::End(TagEnd::HtmlBlock) => events.push(Event::End(TagEnd::Paragraph)),
            // A picture becomes a link, which fetches nothing.
            Event::Start(
                Tag::Link { link_type, dest_url, title, id }
                | Tag::Image { link_type, dest_url, title, id },
            ) => {
                let is_web =
                    ["https://", "http://"].iter().any(|start| dest_url.starts_with(start));
                links.push(is_web);
                if is_web {
                    events.push(Event::Start(Tag::Link { link_type, dest_url, title, id }));
                }
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                if links.pop() == Some(true) {
                    events.push(Event::End(TagEnd::Link));
                }
            }
            // Alignment would be an inline style, which the page's policy forbids.
            Event::Start(Tag::Table(_)) => events.push(Event::Start(Tag::Table(Vec::new()))),
            Event::Start(Tag::CodeBlock(kind)) => {
                language = if let CodeBlockKind::Fenced(info) = kind {
                    info.split_whitespace().next().map(str::to_lowercase)
                } else {
                    None
                };
                events.push(Event::Html("<pre tabindex=\"0\"><code>".into()));
            }
            Event::End(TagEnd::CodeBlock) => {
                language = None;
                events.push(event);
            }
            Event::Text(code) => {
                match language.as_deref().and_then(|language| highlight(&code, language)) {
                    Some(tokens) => events.extend(tokens),
                    None => events.push(Event::Text(code)),
                }
            }
            other => events.push(other),
        }
    }
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events.into_iter());
    html
}

fn highlight(code: &str, language: &str) -> Option<Vec<Event<'static>>> {
    if code.len() > MAX_HIGHLIGHTED_BYTES || code.contains('\t') {
        return None;
    }
    let mut highlighter = synoptic::from_extension(extension(language), 4)?;
    let lines = code.lines().map(String::from).collect::<Vec<_>>();
    let mut events = Vec::new();
    highlighter.run(&lines);
    for (at, line) in lines.iter().enumerate() {
        for token in highlighter.line(at, line) {
            match token {
                TokOpt::None(text) => events.push(Event::Text(text.into())),
                TokOpt::Some(text, kind) => events.extend([
                    Event::Html(format!("<span class=\"is-{kind}\">").into()),
                    Event::Text(text.into()),
                    Event::Html("</span>".into()),
                ]),
            }
        }
        events.push(Event::Text("\n".into()));
    }
    Some(events)
}

/// For a text that is still growing: the blocks that are final, and the last one with its text, so
/// that the page need send only that again.
pub fn so_far(text: &str) -> Value {
    let mut depth = 0;
    let mut last = 0;
    for (event, range) in Parser::new_ext(text, SYNTAX).into_offset_iter() {
        if depth == 0 {
            last = text[..range.start].rfind('\n').map_or(0, |at| at + 1);
        }
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    let (done, open) = text.split_at(last);
    json!({ "done": html(done), "open": html(open), "used": done.encode_utf16().count() })
}
