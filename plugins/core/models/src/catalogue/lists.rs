//! The catalogue's services.

use super::adapters::key_of;
use super::providers::{self, ServerKind};
use super::servers::Server;
use super::{Catalogue, Place, answers, route_in, source};
use dsh_abi::budget::Price;
use dsh_abi::catalogue::*;
use dsh_abi::host::Reloaded;
use dsh_abi::models::{AboutProvider, CheckProvider, Generate};
use dsh_abi::{Context, Error, Result, code, secrets};
use std::collections::BTreeMap;
use std::rc::Rc;

pub fn provide(catalogue: &Rc<Catalogue>, ctx: &Context) {
    let this = catalogue.clone();
    ctx.provide(async move |DescribeModel { provider, model }, call| {
        Ok(this.model(&provider, &model, &call).await?.facts.clone())
    });
    let this = catalogue.clone();
    ctx.provide(async move |ListProviders {}, call| this.providers(&call).await);
    let this = catalogue.clone();
    ctx.provide(async move |request, call| this.models(request, &call).await);
    let this = catalogue.clone();
    ctx.provide(async move |ListPrices { models }, call| this.prices(models, &call).await);
    let this = catalogue.clone();
    ctx.provide(async move |Refresh {}, call| {
        let count = source::refresh(&this.settings.source, &call).await?;
        answers::forget(call.home());
        this.table.take();
        this.described.take();
        this.latest.take();
        Ok(count)
    });
    let this = catalogue.clone();
    ctx.listen(async move |_: Reloaded, _| {
        this.latest.take();
        Ok(())
    });
    ctx.provide(async |CheckProvider { provider }, call| {
        let place = Place::of(&provider, &call).await?;
        if place.row.is_none() && !place.known.is_some_and(|known| route_in(&known.facts).exists())
        {
            return Err(unknown_provider(&provider, &call).await);
        }
        Ok(())
    });
}

/// The providers with rows, and then those that need none.
async fn places(ctx: &Context) -> Result<Vec<Place>> {
    let mut places = Vec::new();
    // A name with a `#` is that of an adapter which the catalogue has started.
    for member in ctx.members::<Generate>().await?.iter().filter(|it| !it.name.contains('#')) {
        let about: AboutProvider = serde_json::from_str(member.about.get()).unwrap_or_default();
        places.push(Place::new(&member.name, Some(about)));
    }
    for known in providers::all().filter(|known| route_in(&known.facts).exists()) {
        if places.iter().all(|place| place.name != known.name) {
            places.push(Place { name: known.name.into(), row: None, known: Some(known) });
        }
    }
    Ok(places)
}

pub async fn unknown_provider(name: &str, ctx: &Context) -> Error {
    let names: Vec<_> =
        places(ctx).await.unwrap_or_default().into_iter().map(|it| it.name).collect();
    let message = format!(
        "no row provides the model provider `{name}`; there are: {}. Name one as PROVIDER/MODEL \
         with --model or DSH_MODEL, or add a `model-openai` row",
        names.join(", ")
    );
    Error::new(code::USAGE, message)
}

impl Catalogue {
    async fn providers(&self, ctx: &Context) -> Result<Vec<Provider>> {
        let mut providers = Vec::new();
        for Place { name, row, known } in places(ctx).await? {
            let own = self.settings.providers.get(&name);
            let mut key = None;
            let mut missing_variable = None;
            if let Some(row) = row {
                key = row.required_key;
            } else if let Some(known) = known {
                if !known.key_optional {
                    key = own
                        .and_then(|own| own.api_key_env.clone())
                        .or(key_of(&known, ctx).await?.cloned());
                }
                if own.is_none_or(|own| own.base_url.is_none()) {
                    missing_variable = route_in(&known.facts).address().err().map(String::from);
                }
            }
            if let Some(name) = key.clone()
                && ctx.call(&secrets::IsSet { name }).await?
            {
                key = None;
            }
            providers.push(Provider { name, missing_key: key, missing_variable });
        }
        Ok(providers)
    }

    async fn models(
        &self,
        ListModels { provider, ask_server }: ListModels,
        ctx: &Context,
    ) -> Result<BTreeMap<String, ModelFacts>> {
        let place = Place::of(&provider, ctx).await?;
        let mut said: BTreeMap<String, Option<ModelFacts>> = BTreeMap::new();
        if let Some(known) = &place.known {
            let mut answers = answers::read(ctx.home());
            for model in self.table(ctx).models_of(known.name) {
                said.insert(
                    model.into(),
                    answers.remove(&format!("{provider}/{model}")).map(|it| it.facts),
                );
            }
        }
        if ask_server && said.is_empty() {
            let kind = place
                .known
                .as_ref()
                .and_then(|known| known.server)
                .unwrap_or(ServerKind::UnknownModels);
            let member = &self.adapter(&place, &self.listed(&place, "", ctx), ctx).await?;
            let served = Server { kind, member, ctx }.list().await?;
            said.extend(served.into_iter().map(|(model, facts)| (model, Some(facts))));
        }
        for name in self.settings.models.keys().filter(|name| !name.ends_with("/*")) {
            if let Some(model) = name.strip_prefix(&format!("{provider}/")) {
                said.entry(model.into()).or_default();
            }
        }
        let mut models = BTreeMap::new();
        for (model, answer) in said {
            let facts = self.complete(&place, &model, self.listed(&place, &model, ctx), answer);
            models.insert(model, facts);
        }
        Ok(models)
    }

    async fn prices(
        &self,
        models: Option<Vec<String>>,
        ctx: &Context,
    ) -> Result<BTreeMap<String, Price>> {
        let names = models.unwrap_or_else(|| {
            let table = self.table(ctx);
            let mut all = Vec::new();
            for known in providers::all() {
                all.extend(
                    table.models_of(known.name).map(|model| format!("{}/{model}", known.name)),
                );
            }
            all
        });
        let mut answers = answers::read(ctx.home());
        let mut last: Option<Place> = None;
        let mut prices = BTreeMap::new();
        for name in names {
            let Some((provider, model)) = name.split_once('/') else { continue };
            let place = match last.take() {
                Some(place) if place.name == provider => place,
                _ => Place::of(provider, ctx).await?,
            };
            let answer = answers.remove(&name).map(|it| it.facts);
            if let Some(price) =
                self.complete(&place, model, self.listed(&place, model, ctx), answer).price
            {
                prices.insert(name, price);
            }
            last = Some(place);
        }
        Ok(prices)
    }
}
