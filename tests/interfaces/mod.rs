//! The chat, the protocols and the command line.

mod acp;
mod batch;
mod chat;
mod command_line;
mod sdk;
mod typed;
mod web;
mod web_rows;
