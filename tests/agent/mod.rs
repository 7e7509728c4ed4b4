//! The bundled plugins, at work.

mod approvals;
mod budgets;
mod compaction;
mod crashes;
mod development;
mod files;
mod headless;
mod outside;
mod plan;
mod replay;
mod rules;
mod sandbox;
mod sessions;
mod shell;
mod stores;
mod streams;
