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
    let builder = htmd::HtmlToMarkdown::builder().skip_tags(skipped);
    Ok(builder
        .add_handler(vec!["tr"], row)
        .add_handler(vec!["pre"], fenced)
        .build()
        .convert(&*html.text())?
        .into())
}

/// A table with no header would become a paragraph for each cell.
fn row(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let row = handlers.fallback(element)?;
    let cells: Vec<_> =
        row.content.split("\n\n").map(str::trim).filter(|cell| !cell.is_empty()).collect();
    let is_layout =
        cells.len() < 2 || cells.iter().any(|cell| cell.contains('\n') || cell.starts_with('#'));
    Some(if is_layout { row } else { format!("\n| {} |\n", cells.join(" | ")).into() })
}

fn fenced(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let block = handlers.fallback(element)?;
    Some(if block.content.contains("```") {
        block
    } else {
        format!("\n\n```\n{}\n```\n\n", block.content.trim_matches('\n')).into()
    })
}
