//! Describes a library, and tries its whole life beside the `base` profile, in a throwaway home.

use super::examine::{Examined, copy, copy_named, examine};
use super::settings;
use crate::bundle::Bundle;
use crate::layers::Sources;
use crate::loader::Manifest;
use crate::supervisor::{Change, Host};
use dsh_abi::wire::raw::DSH_ABI_MAJOR;
use dsh_abi::{Error, Result, ResultExt};
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::path::Path;

/// Begins the id of each checked row.
const ROW: &str = "checked-";

#[derive(Default, Serialize)]
struct Report {
    name: String,
    version: String,
    abi: u32,
    schema: Value,
    needs: Vec<String>,
    registers: Vec<String>,
    /// What each service that it provides says of itself.
    provides: BTreeMap<String, Value>,
    /// `ok` or what went wrong. Null if it was not reached.
    starts: Option<String>,
    reloads: Option<String>,
    stops: Option<String>,
}

pub async fn run(file: &str, set: &[String], as_json: bool, bundle: &'static Bundle) -> Result<u8> {
    let home = tempfile::tempdir()?;
    let home = home.path();
    let library = match bundle.plugin(file) {
        Some(library) => copy(&bundle.unpack(library, home)?, home)?.with_member(Some(file)),
        None if Path::new(file).is_dir() => {
            copy(&super::build::build(Path::new(file), false, false)?, home)?
        }
        None => copy_named(file, home)?,
    };
    let plugins = examine(&library).await.context(|| file)?;
    let mut settings = Map::new();
    settings::apply(&mut settings, set, &plugins)?;

    // The plugins of one library may need each other, so they start together.
    let mut rows = Vec::new();
    let mut reports = Vec::new();
    for Examined { library, manifest: Manifest { name, version }, schema } in &plugins {
        let config = settings::for_plugin(&settings, name, &plugins);
        let member = library.member.as_ref().map(|member| format!("#{member}")).unwrap_or_default();
        let path = format!("{}{member}", library.path.display());
        rows.push(
            json!({"id": row_of(name), "name": path, "config": config, "isolate": "process"}),
        );
        reports.push(Report {
            name: name.clone(),
            version: version.clone(),
            abi: DSH_ABI_MAJOR,
            schema: schema.clone(),
            ..Report::default()
        });
    }
    let sources = Sources { profile: "base".into(), ..Sources::default() };
    let host = Host::new(sources, bundle, home.into()).map_err(Error::msg)?;
    let started = start(&host, rows, &home.join("patch.yml")).await;
    for report in &mut reports {
        report.starts = Some(verdict(&started, &report.name));
        reload(&host, report).await;
    }
    host.shut_down().await;
    let failures = host.kernel.state().failed_undos();

    let mut all_passed = true;
    for mut report in reports {
        if report.reloads.is_some() {
            report.stops =
                Some(if failures == 0 { "ok".into() } else { format!("undos failed: {failures}") });
        }
        super::print(if as_json { serde_json::to_string(&report)? } else { describe(&report)? })?;
        all_passed &= [report.starts, report.reloads, report.stops]
            .iter()
            .all(|it| it.as_deref() == Some("ok"));
    }
    Ok(u8::from(!all_passed))
}

fn row_of(plugin: &str) -> String {
    format!("{ROW}{}", plugin.replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
}

/// `ok`, or what went wrong. The layer and the copy are ours, so their names would only puzzle.
fn verdict<T>(result: &Result<T>, plugin: &str) -> String {
    let Err(error) = result else { return "ok".into() };
    match error.message.split_once(&format!("row `{}`", row_of(plugin))) {
        Some((_, rest)) => rest.split_once(": ").map_or(rest, |(_, cause)| cause).into(),
        None if error.message.contains(&format!("row `{ROW}")) => {
            "not tried, since another plugin of the library fails".into()
        }
        None => error.message.clone(),
    }
}

/// A checked plugin takes the place of any row whose service it provides.
async fn start(host: &Host, rows: Vec<Value>, layer: &Path) -> Result<()> {
    let mut entries = vec![json!({ "insert": rows })];
    loop {
        std::fs::write(layer, serde_json::to_vec(&entries)?)?;
        let Err(error) = host.boot().await else { return Ok(()) };
        match error.facts.get("rival").and_then(Value::as_str) {
            Some(rival) if !rival.starts_with(ROW) => {
                entries.push(json!({"id": rival, "disabled": true}))
            }
            _ => return Err(error),
        }
    }
}

async fn reload(host: &Host, report: &mut Report) {
    let row = row_of(&report.name);
    let instance =
        host.rows.borrow().iter().find(|slot| slot.id() == row).and_then(|slot| slot.instance());
    let Some(instance) = instance else { return };
    {
        let kernel = host.kernel.state();
        report.needs =
            kernel.needs_of(instance).iter().map(|need| need.service.text().into()).collect();
        report.registers = kernel.stack_of(instance);
        report.provides = kernel.descriptions_of(instance);
    }
    report.reloads = Some(verdict(&host.change(Change::Restart(instance)).await, &report.name));
}

fn describe(report: &Report) -> Result<String> {
    let Report { name, version, abi, schema, needs, registers, starts, reloads, stops, .. } =
        report;
    let list = |items: &[String]| {
        if items.is_empty() { "nothing".into() } else { items.join("\n           ") }
    };
    let mut text = format!("{name} {version}, for ABI version {abi}\n");
    if reloads.is_some() {
        text += &format!("needs      {}\nregisters  {}\n", list(needs), list(registers));
    }
    for (step, result) in [("starts", starts), ("reloads", reloads), ("stops", stops)] {
        text += &format!("{step:10} {}\n", result.as_deref().unwrap_or("not tried"));
    }
    Ok(match schema["properties"].is_object() {
        true => format!(
            "{text}config     {}",
            serde_json::to_string_pretty(schema)?.replace('\n', "\n           ")
        ),
        false => text + "config     none",
    })
}
