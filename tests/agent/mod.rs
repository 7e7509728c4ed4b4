//! The bundled plugins, at work.

mod approvals;
mod budgets;
mod development;
mod files;
mod headless;
mod outside;
mod plan;
mod rules;
mod sandbox;
mod sessions;
mod shell;
mod streams;
