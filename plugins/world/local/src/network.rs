//! Makes the connections that a worker asks for: to a host that its grant opens, or to a server
//! of the same agent in another worker.

use crate::pool::{Route, Way};
use crate::protocol::{self, Dial};
use dsh_abi::world::{DENIED, Permission};
use dsh_abi::{Call, Descriptor, Error, Result, http};
use std::net::IpAddr;

pub async fn dial(Dial { host, port }: Dial, call: Call<Dial>) -> Result<Descriptor> {
    let ctx = call.root();
    match ctx.call(&Route { worker: call.scope(), host: host.clone(), port }).await? {
        Way::Worker(scope) => ctx.in_scope(scope).call(&protocol::Connect { port }).await,
        Way::Out { is_registry } => {
            // Whoever owns a name can make it lead to this machine, which the person did not open.
            let not_local = !is_registry && !is_chosen_here(&host);
            ctx.call(&http::Connect { host, port, not_local }).await
        }
        Way::Refused(permission) => {
            let message =
                format!("the sandbox refuses {host}:{port}; ask for the permission {permission}");
            Err(Error::new(DENIED, message).with("permission", permission))
        }
    }
}

pub fn is_loopback(host: &str) -> bool {
    ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"].contains(&host)
}

/// Whether a host is an address, or a name that this machine's own table gives one.
fn is_chosen_here(host: &str) -> bool {
    let table = std::fs::read_to_string("/etc/hosts").unwrap_or_default();
    let mut names =
        table.lines().flat_map(|it| it.split('#').next().unwrap_or(it).split_whitespace());
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || host.rsplit('.').next() == Some("localhost")
        || names.any(|name| name == host)
}

/// Whether one of these opens a host's port. All names of the loopback count as one.
pub fn opens(permissions: &[Permission], host: &str, port: u16) -> bool {
    let wanted = Permission::Net(host.into(), Some(port));
    permissions.iter().any(|held| match held {
        Permission::Net(name, only) if is_loopback(name) && is_loopback(host) => {
            only.is_none_or(|only| only == port)
        }
        _ => held.covers(&wanted),
    })
}

pub struct Address<'a> {
    pub host: String,
    pub port: u16,
    /// The path, the query and the fragment.
    pub rest: &'a str,
}

/// Takes an `http` or `https` address apart.
pub fn split_address(address: &str) -> Option<Address<'_>> {
    let (scheme, rest) = address.split_once("://")?;
    let usual = match scheme.rsplit(['+', '=']).next()? {
        "http" => 80,
        "https" => 443,
        _ => return None,
    };
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (host, port) = split_authority(authority.rsplit('@').next()?)?;
    Some(Address { host, port: port.unwrap_or(usual), rest })
}

pub fn split_authority(authority: &str) -> Option<(String, Option<u16>)> {
    match Permission::parse(&format!("net:{authority}"))? {
        Permission::Net(host, port) if !host.starts_with('*') => Some((host, port)),
        _ => None,
    }
}
