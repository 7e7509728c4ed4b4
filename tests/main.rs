//! Drives the real binary with real libraries, in a throwaway home, against a mock model.

mod agent;
mod authoring;
mod generated;
mod interfaces;
mod kernel;
mod support;
