//! Offering tools, guarding their calls, and asking the person.

use crate::approval::{Question, REFUSED};
use crate::tools::*;
use crate::{Context, Error, RawJson, Result};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde::de::DeserializeOwned;
use serde_json::Value;

impl Context {
    /// Offers the model a tool. The doc comments on `A`'s fields describe its parameters. Its
    /// calls run one at a time, and an error becomes a result that the model can read.
    pub fn tool<A: DeserializeOwned + JsonSchema, O: Into<Output>>(
        &self,
        name: &str,
        description: &str,
        run: impl AsyncFn(A, ToolContext) -> Result<O> + 'static,
    ) -> Result<()> {
        self.add_tool(name, description, false, run)
    }

    /// Like [`tool`](Self::tool), for one that changes nothing, so that its calls may overlap.
    pub fn parallel_tool<A: DeserializeOwned + JsonSchema, O: Into<Output>>(
        &self,
        name: &str,
        description: &str,
        run: impl AsyncFn(A, ToolContext) -> Result<O> + 'static,
    ) -> Result<()> {
        self.add_tool(name, description, true, run)
    }

    /// Offers these tools only to an agent for which `can_work` is true. It is asked once a
    /// turn, and again when the tools, the model or the sandbox mode change.
    pub fn offer_only_if(
        &self,
        tools: &'static [&str],
        can_work: impl AsyncFn(Withhold, Context) -> Result<bool> + 'static,
    ) {
        self.listen(async move |asked, ctx| {
            let withheld = if can_work(asked, ctx).await? { &[] } else { tools };
            Ok(withheld.iter().map(|name| name.to_string()).collect())
        });
    }

    /// Checks every tool call in this scope. An error in `check` also stops the call.
    pub fn guard(
        &self,
        check: impl AsyncFn(Invoke, Context) -> Result<Option<Deny>> + 'static,
    ) -> Result<()> {
        self.listen(async move |Guard(call), ctx| check(call, ctx).await);
        Ok(())
    }

    /// Asks a [`Question`]. With no row to put it, the answer is no.
    pub async fn require(&self, question: Question) -> Result<()> {
        self.call(&question).await.map_err(|error| match error.is(crate::code::NO_SERVICE) {
            true => {
                Error::new(REFUSED, "this needs the person's approval, and no row can ask for it")
            }
            false => error,
        })
    }

    fn add_tool<A: DeserializeOwned + JsonSchema, O: Into<Output>>(
        &self,
        name: &str,
        description: &str,
        parallel: bool,
        run: impl AsyncFn(A, ToolContext) -> Result<O> + 'static,
    ) -> Result<()> {
        if !is_name(name) {
            crate::bail!("`{name}` cannot name a tool: use 1 to 64 letters, digits, `_` or `-`");
        }
        let about = About { description: description.into(), parameters: schema::<A>()?, parallel };
        self.provide_member(name, &about, async move |invoke: Invoke, call| {
            let (tool, arguments) = ToolContext::of(invoke, call);
            let arguments = serde_path_to_error::deserialize(arguments).map_err(|error| {
                Error::new(code::INVALID_ARGS, format_args!("invalid arguments: {error}"))
            })?;

            run(arguments, tool).await.map(Into::into)
        })?;
        Ok(())
    }
}

/// A schema in the plain subset that every provider accepts.
fn schema<A: JsonSchema>() -> Result<RawJson> {
    let simplify = RecursiveTransform(|schema: &mut schemars::Schema| {
        for key in ["title", "format", "default", "minimum"] {
            if key != "minimum" || schema.get(key) == Some(&0.into()) {
                schema.remove(key);
            }
        }
        if schema.get("description").is_some_and(|text| text == "") {
            schema.remove("description");
        }
        if let Some(Value::Array(types)) = schema.get_mut("type") {
            types.retain(|kind| kind != "null");
            if let [only] = &types[..] {
                let only = only.clone();
                schema.insert("type".into(), only);
            }
        }
    });
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.with_transform(simplify).into_generator().into_root_schema_for::<A>();
    schema.remove("description");
    if schema.get("type") != Some(&"object".into()) {
        crate::bail!("a tool's arguments must be a struct; for none, use one with no fields");
    }
    schema.ensure_object().entry("properties").or_insert_with(|| serde_json::json!({}));
    Ok(serde_json::value::to_raw_value(&schema)?)
}
