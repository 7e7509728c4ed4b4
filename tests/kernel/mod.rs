//! The host, with the probe as its plugin.

mod control;
mod dispatch;
mod effects;
mod every_plugin;
mod held;
mod isolation;
mod layers;
mod libraries;
mod model_based;
mod reload;
mod source;
