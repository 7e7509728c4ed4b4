//! The bundled plugins, at work.

mod files;
mod headless;
mod outside;
mod plan;
mod sandbox;
mod sessions;
mod shell;
mod streams;
