//! From HTML to Markdown, in a process of its own: a page can nest deeply enough to overflow a stack.

use dsh_abi::{Bytes, Call, Context, Result, service};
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
    Ok(htmd::HtmlToMarkdown::builder().skip_tags(skipped).build().convert(&*html.text())?.into())
}
