//! For sandboxes and worlds: a policy as mounts, and the sockets that listen.

pub mod covers;
pub mod listeners;
