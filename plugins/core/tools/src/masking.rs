//! Keeps secrets out of results, and their masks out of files.

use dsh_abi::message::Block;
use dsh_abi::secrets::{MASK, Mask, is_dotenv};
use dsh_abi::tools::{Invoke, Output, Redact, code};
use dsh_abi::world::Masks;
use dsh_abi::{Context, Result, ResultExt, bail};
use serde_json::Value;

const EXPLANATION: &str = "\n[*** stands for a secret value. Programs get the real one.]";

async fn of_workspace(world: &Context) -> Result<Vec<Mask>> {
    match world.call(&Masks {}).await {
        Err(error) if error.is(dsh_abi::code::NO_SERVICE) => Ok(Vec::new()),
        masks => masks,
    }
}

/// A model that copies what it has read would replace a secret with its mask. The file tools put
/// the secrets of a `.env` file back themselves.
pub async fn check_arguments(invoke: &Invoke, world: &Context) -> Result<()> {
    let mut arguments = invoke.arguments.as_object().into_iter().flatten();
    let has_mask = |value: &Value| value.as_str().is_some_and(|text| text.contains(MASK));
    if !arguments.any(|(_, value)| has_mask(value)) {
        return Ok(());
    }
    let target = invoke.arguments["file_path"].as_str();
    let writes = match (&*invoke.name, target) {
        ("write" | "edit", Some(path)) if !is_dotenv(path.as_ref()) => ["content", "new_string"],
        (_, None) => ["command", "text"],
        _ => return Ok(()),
    };
    let texts = writes.map(|key| invoke.arguments[key].as_str().unwrap_or_default());
    for Mask { shown, .. } in of_workspace(world).await? {
        if shown.contains('=') && texts.iter().any(|text| text.contains(&shown)) {
            bail!(code::DENIED =>
                "the call did not run: `{shown}` is how a secret is masked, and not its value. Change the other \
                 lines of that file with `edit`, let a command read the file itself, or write another placeholder"
            );
        }
    }
    Ok(())
}

pub async fn apply(result: &mut Result<Output>, world: &Context, ctx: &Context) -> Result<()> {
    let failed = result.is_err();
    let mut texts = Vec::new();
    match result {
        Ok(output) => {
            for block in &mut output.content {
                if let Block::Text { text } = block {
                    texts.push(text);
                }
            }
            strings_in(&mut output.meta, &mut texts);
        }
        Err(error) => texts.push(&mut error.message),
    }
    let request = Redact { texts: texts.iter().map(|text| text.to_string()).collect() };
    let withheld = || "a redactor failed, so the result is withheld";
    let pieces = ctx.parallel(&request).await.context(withheld)?.concat();
    let mut masks = match of_workspace(world).await {
        // The call has failed for the same cause, such as a remote world that is out of reach.
        Err(_) if failed => Vec::new(),
        masks => masks.context(withheld)?,
    };
    masks.retain(|mask| request.texts.iter().any(|text| text.contains(&mask.text)));
    let explains = !masks.is_empty();
    masks.extend(pieces.into_iter().map(|text| Mask { text, shown: MASK.into() }));
    // The longest first, so that no part of one is left by masking another.
    masks.sort_by(|a, b| b.text.len().cmp(&a.text.len()).then(a.cmp(b)));
    for mask in masks.iter().filter(|mask| !mask.text.is_empty()) {
        texts.iter_mut().for_each(|text| **text = text.replace(&mask.text, &mask.shown));
    }
    if explains && let Ok(output) = result {
        output.content.push(Block::Text { text: EXPLANATION.into() });
    }
    Ok(())
}

fn strings_in<'a>(value: &'a mut Value, found: &mut Vec<&'a mut String>) {
    match value {
        Value::String(text) => found.push(text),
        Value::Array(items) => items.iter_mut().for_each(|item| strings_in(item, found)),
        Value::Object(fields) => fields.values_mut().for_each(|item| strings_in(item, found)),
        _ => {}
    }
}
