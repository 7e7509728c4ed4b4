//! From HTML to Markdown, in a process of its own: a page can nest deeply enough to overflow a stack.

use dsh_abi::{Bytes, Call, Context, Result, service};
use htmd::element_handler::{Element, HandlerResult, Handlers};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Convert {
    html: Bytes,
}

service!(Convert = "tool-web/convert" -> Bytes);

pub async fn convert(html: String, ctx: &Context) -> Result<String> {
    let reader = ctx.enclose(serde_json::json!({ "enclosed": true }), "tool-web/convert").await?;
    Ok(reader.call(&Convert { html: html.into() }).await?.text().into())
}

pub async fn serve(Convert { html }: Convert, _: Call<Convert>) -> Result<Bytes> {
    // Pictures are often whole files in their address.
    let skipped = vec!["script", "style", "noscript", "template", "svg", "img", "iframe"];
    let converter = htmd::HtmlToMarkdown::builder()
        .skip_tags(skipped)
        .add_handler(vec!["tr"], row)
        .add_handler(vec!["pre"], fenced)
        .build();
    Ok(converter.convert(&*html.text())?.into())
}

/// A table with no header would become a paragraph for each cell.
fn row(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let row = handlers.fallback(element)?;
    let cells: Vec<_> =
        row.content.split("\n\n").map(str::trim).filter(|cell| !cell.is_empty()).collect();
    let is_layout =
        cells.len() < 2 || cells.iter().any(|cell| cell.contains('\n') || cell.starts_with('#'));
    if is_layout {
        return Some(row);
    }
    Some(format!("\n| {} |\n", cells.join(" | ")).into())
}

fn fenced(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let block = handlers.fallback(element)?;
    if block.content.contains("```") {
        return Some(block);
    }
    Some(format!("\n\n```\n{}\n```\n\n", block.content.trim_matches('\n')).into())
}
