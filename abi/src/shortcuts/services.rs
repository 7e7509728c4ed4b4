//! The usual calls to the host, to HTTP, and about secrets and models.

use crate::budget::{Price, Prices, PricesOf};
use crate::catalogue::{DescribeModel, ModelFacts};
use crate::host::{List, Listed};
use crate::http::{Fetch, Part, Response, TRANSPORT};
use crate::models::{AboutProvider, CallConfig};
use crate::secrets::Declared;
use crate::{Context, Effect, Error, Pending, Result, Service};
use std::collections::{BTreeMap, BTreeSet};

impl Context {
    /// Lists the members of the family `S` that this scope sees.
    pub fn members<S: Service>(&self) -> Pending<Vec<Listed>> {
        self.call(&List { prefix: S::NAME.into() })
    }

    /// Sends a request, and waits for the head of the response.
    pub async fn fetch(&self, request: &Fetch) -> Result<Response> {
        let mut parts = self.call(request);
        match parts.item().await? {
            Some(Part::Head(status, headers)) => Ok(Response { status, headers, parts }),
            _ => Err(Error::new(TRANSPORT, "the response has no head")),
        }
    }

    /// Keeps the environment variable `name` from the agent's commands.
    pub fn declare_secret(&self, name: &str) -> Result<Effect> {
        let member = format!("{}/{name}", self.row());
        self.provide_member(&member, &name, async |_: Declared, _| Ok(()))
    }

    /// The names that rows have declared.
    pub async fn declared_secrets(&self) -> Result<BTreeSet<String>> {
        let declared = self.members::<Declared>().await?;
        Ok(declared
            .iter()
            .filter_map(|member| serde_json::from_str(member.about.get()).ok())
            .collect())
    }

    /// What a provider says of itself.
    pub async fn about_provider(&self, provider: &str) -> crate::Result<AboutProvider> {
        let found = self.call(&crate::host::List { prefix: format!("model/{provider}") }).await?;
        let about = found.first().filter(|member| member.name.is_empty());
        Ok(about.and_then(|it| serde_json::from_str(it.about.get()).ok()).unwrap_or_default())
    }

    /// What is known of a model, which is nothing if no row provides the catalogue.
    pub async fn model_facts(&self, model: &CallConfig) -> ModelFacts {
        let request =
            DescribeModel { provider: model.provider.clone(), model: model.model.clone() };
        self.call(&request).await.unwrap_or_default()
    }

    /// The known prices of these models, each named as `PROVIDER/MODEL`.
    pub async fn prices_of<'a>(
        &self,
        models: impl IntoIterator<Item = &'a String>,
    ) -> BTreeMap<String, Price> {
        let models: BTreeSet<_> = models.into_iter().cloned().collect();
        self.call(&PricesOf { models: models.into_iter().collect() }).await.unwrap_or_default()
    }

    /// The known [`Prices`], which are none if no row provides them.
    pub async fn prices(&self) -> BTreeMap<String, Price> {
        self.call(&Prices {}).await.unwrap_or_default()
    }
}
