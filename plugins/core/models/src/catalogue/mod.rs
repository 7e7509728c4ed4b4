//! What is known of each model: from the person's config, then its server, then the public source.

mod adapters;
mod answers;
mod lists;
mod providers;
mod servers;
mod settings;
mod source;
mod table;

pub use lists::provide;
pub use settings::{ProviderConfig, Settings};

use adapters::{Adapters, Route};
use dsh_abi::catalogue::ModelFacts;
use dsh_abi::host::List;
use dsh_abi::models::AboutProvider;
use dsh_abi::{Context, Result, Scope};
use providers::{KnownProvider, ServerKind};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use servers::Server;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};
use table::Table;

/// A local server may be started again with another model or window.
const TRUSTED_FOR: Duration = Duration::from_secs(60);
/// A model that nothing else is known of takes images if its name has one of these in it.
const IMAGE_FAMILIES: [&str; 13] = [
    "claude", "gemini", "gemma3", "gemma-3", "gpt-4o", "gpt-4.1", "gpt-5", "gpt-6", "llava",
    "pixtral", "vision", "-vl", "vl:",
];

pub struct Catalogue {
    settings: Settings,
    table: RefCell<Option<Rc<Table>>>,
    adapters: Adapters,
    described: RefCell<HashMap<ModelKey, (Instant, Rc<Model>)>>,
    /// The last that was asked for, and in which scope. A turn asks for the same at every step.
    latest: RefCell<Option<Asked>>,
}

type Asked = (Scope, String, Instant, Rc<Model>);

/// `PROVIDER/MODEL`, and what the provider's row says of itself.
type ModelKey = (String, Option<String>);

pub struct Model {
    pub facts: ModelFacts,
    /// The member of `model/` that serves it, or why there is none.
    pub adapter: Result<String>,
    /// The person has said whether it calls tools, and not its server.
    pub tools_are_configured: bool,
}

/// A provider as the call's scope has it.
struct Place {
    name: String,
    /// What its row says, if it has one.
    row: Option<AboutProvider>,
    known: Option<KnownProvider>,
}

impl Place {
    fn new(name: &str, row: Option<AboutProvider>) -> Self {
        let address = row.as_ref().and_then(|row| row.address.as_deref());
        Self { name: name.into(), known: providers::find(name, address), row }
    }

    async fn of(name: &str, ctx: &Context) -> Result<Self> {
        let row = registration_of(name, ctx).await?;
        Ok(Self::new(name, row.map(|about| serde_json::from_str(&about).unwrap_or_default())))
    }

    fn is_local(&self) -> bool {
        self.known.as_ref().is_some_and(KnownProvider::is_local)
    }
}

async fn registration_of(provider: &str, ctx: &Context) -> Result<Option<String>> {
    let found = ctx.call(&List { prefix: format!("model/{provider}") }).await?;
    Ok(found
        .into_iter()
        .find(|member| member.name.is_empty())
        .map(|member| member.about.get().into()))
}

impl Catalogue {
    pub fn new(settings: Settings) -> Rc<Self> {
        Rc::new(Self {
            settings,
            table: RefCell::default(),
            adapters: Adapters::default(),
            described: RefCell::default(),
            latest: RefCell::default(),
        })
    }

    pub async fn model(&self, provider: &str, model: &str, ctx: &Context) -> Result<Rc<Model>> {
        let name = format!("{provider}/{model}");
        if let Some((scope, latest, at, described)) = &*self.latest.borrow()
            && *scope == ctx.scope()
            && *latest == name
            && at.elapsed() < TRUSTED_FOR
        {
            return Ok(described.clone());
        }
        let key = (name, registration_of(provider, ctx).await?);
        if let Some((at, described)) = self.described.borrow().get(&key)
            && at.elapsed() < TRUSTED_FOR
        {
            self.latest.replace(Some((ctx.scope(), key.0, *at, described.clone())));
            return Ok(described.clone());
        }
        let row = key.1.as_ref().map(|about| serde_json::from_str(about).unwrap_or_default());
        let place = Place::new(provider, row);
        let listed = self.listed(&place, model, ctx);
        let adapter = self.adapter(&place, &listed, ctx).await;
        let mut answer = Some(ModelFacts::default());
        if let Ok(member) = &adapter {
            answer = self.ask_server(&place, model, member, ctx).await;
        }
        let is_settled = adapter.is_ok() && answer.is_some();
        let described = Rc::new(Model {
            facts: self.complete(&place, model, listed, answer),
            adapter,
            tools_are_configured: self
                .configured(provider, model)
                .any(|facts| facts.tools.is_some()),
        });
        let mut all = self.described.borrow_mut();
        all.retain(|_, (at, _)| at.elapsed() < TRUSTED_FOR);
        if is_settled {
            all.insert(key, (Instant::now(), described.clone()));
        }
        Ok(described)
    }

    fn table(&self, ctx: &Context) -> Rc<Table> {
        self.table.borrow_mut().get_or_insert_with(|| Table::load(ctx.home()).into()).clone()
    }

    /// The facts that need no server and no config, with the model's route.
    fn listed(&self, place: &Place, model: &str, ctx: &Context) -> Map<String, Value> {
        let table = self.table(ctx);
        let lower = model.to_ascii_lowercase();
        let mut facts = Map::new();
        if IMAGE_FAMILIES.iter().any(|family| lower.contains(family)) {
            facts.insert("images".into(), true.into());
        }
        let mut entry = None;
        if let Some(known) = &place.known {
            overlay(&mut facts, &known.facts);
            entry = table.find(known.name, model);
        }
        if entry.is_none() && !place.is_local() {
            entry = table.find_anywhere(model);
        }
        overlay(&mut facts, &entry.unwrap_or_default());
        for correction in place.known.iter().flat_map(|known| known.corrections(model)) {
            overlay(&mut facts, correction);
        }
        facts
    }

    /// Puts the server's answer, and then the person's config, over what is listed.
    fn complete(
        &self,
        place: &Place,
        model: &str,
        mut facts: Map<String, Value>,
        answer: Option<ModelFacts>,
    ) -> ModelFacts {
        let mut layers = Vec::from_iter(answer);
        if let Some(row) = &place.row {
            let images = (!row.image_models.is_empty()).then(|| row.takes_images(model));
            layers.push(ModelFacts {
                context_window: row.context_window,
                images,
                ..ModelFacts::default()
            });
        }
        layers.extend(self.configured(&place.name, model).cloned());
        for layer in layers {
            // Tiers belong to the price that they came with.
            if layer.price.is_some() {
                facts.remove("price");
                facts.remove("tiers");
            }
            if let Value::Object(layer) = json!(layer) {
                overlay(&mut facts, &layer);
            }
        }
        let mut facts = ModelFacts::deserialize(Value::Object(facts)).unwrap_or_default();
        if let Some(price) = &mut facts.price {
            price.is_listed = true;
        }
        facts
    }

    fn configured(&self, provider: &str, model: &str) -> impl Iterator<Item = &ModelFacts> {
        let names = [format!("{provider}/*"), format!("{provider}/{model}")];
        names.into_iter().filter_map(|name| self.settings.models.get(&name))
    }

    async fn adapter(
        &self,
        place: &Place,
        listed: &Map<String, Value>,
        ctx: &Context,
    ) -> Result<String> {
        let route = route_in(listed);
        match &place.known {
            _ if place.row.is_some() => Ok(place.name.clone()),
            Some(known) if route.exists() => {
                let own = json!(self.settings.providers.get(&place.name));
                let mut own = own.as_object().cloned().unwrap_or_default();
                own.retain(|_, value| !value.is_null());
                self.adapters.start(&place.name, known, &route, &own, ctx).await
            }
            _ => Err(lists::unknown_provider(&place.name, ctx).await),
        }
    }

    /// Gives nothing if the server could not be asked, so that it is asked again next time.
    async fn ask_server(
        &self,
        place: &Place,
        model: &str,
        member: &str,
        ctx: &Context,
    ) -> Option<ModelFacts> {
        let address = place.row.as_ref().and_then(|row| row.address.as_deref());
        let kind = match &place.known {
            Some(known) => known.server,
            // An adapter that gives no address cannot be asked.
            None => address.map(|_| ServerKind::UnknownModels),
        };
        let is_listed = || {
            place
                .known
                .as_ref()
                .is_some_and(|known| self.table(ctx).find(known.name, model).is_some())
        };
        let Some(kind) = kind.filter(|kind| *kind != ServerKind::UnknownModels || !is_listed())
        else {
            return Some(ModelFacts::default());
        };
        let name = format!("{}/{model}", place.name);
        let address = address.unwrap_or_default();
        let is_hosted = matches!(kind, ServerKind::Anthropic | ServerKind::Openrouter);
        if is_hosted
            && let Some(answer) = answers::read(ctx.home()).remove(&name)
            && answer.holds_for(address)
        {
            return Some(answer.facts);
        }
        match (Server { kind, member, ctx }).describe(model).await {
            Ok(facts) => {
                if is_hosted {
                    answers::keep(name, address, &facts, ctx.home());
                }
                Some(facts)
            }
            Err(error) if error.is(dsh_abi::http::TIMEOUT) => Some(ModelFacts::default()),
            Err(error) => {
                tracing::debug!("cannot ask about {name}: {error}");
                None
            }
        }
    }
}

fn route_in(facts: &Map<String, Value>) -> Route {
    facts.get("route").and_then(|route| Route::deserialize(route).ok()).unwrap_or_default()
}

/// Maps are merged, and all else is replaced.
fn overlay(base: &mut Map<String, Value>, over: &Map<String, Value>) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (Some(Value::Object(inner)), Value::Object(over)) => overlay(inner, over),
            _ => _ = base.insert(key.clone(), value.clone()),
        }
    }
}
