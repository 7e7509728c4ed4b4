//! The servers of this worker's processes, and the ports that lead to servers elsewhere.

use super::relay;
use crate::protocol::{Bridge, Connect, Dial, Forward, Ports};
use dsh_abi::{Context, Descriptor, Effect, Result, listeners};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

const CONNECT_WITHIN: Duration = Duration::from_secs(1);
const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

pub fn provide(ctx: &Context) {
    let is_ours = RefCell::default();
    ctx.provide(async move |Ports {}, _| Ok(own_ports(&mut is_ours.borrow_mut())));
    ctx.provide(async |Connect { port }, _| connect(port));
    let forwarded = RefCell::default();
    ctx.provide(async move |Forward { ports }, call| {
        forward(&ports, &mut forwarded.borrow_mut(), &call.root());
        // The ports must be free before the next command starts.
        call.sleep(Duration::ZERO).await
    });
    ctx.provide(async |Bridge { listener, port }, call| {
        let listener = TcpListener::from(OwnedFd::from(listener.try_clone()?));
        let ctx = call.root();
        // The server may be started again in another worker.
        let open = async move |_: &Descriptor| match connect(port) {
            Err(_) => elsewhere(port, &ctx).await,
            connected => connected,
        };
        relay::serve(listener, open, &call)?;
        Ok(())
    });
}

fn connect(port: u16) -> Result<Descriptor> {
    let to = |ip| TcpStream::connect_timeout(&SocketAddr::new(ip, port), CONNECT_WITHIN);
    let stream = match to(LOOPBACKS[0]) {
        Ok(stream) => stream,
        Err(first_error) => to(LOOPBACKS[1]).map_err(|_| first_error)?,
    };
    stream.set_nodelay(true)?;
    Ok(stream.into())
}

async fn elsewhere(port: u16, ctx: &Context) -> Result<Descriptor> {
    ctx.call(&Dial { host: "localhost".into(), port }).await
}

/// A port that is taken here keeps leading to what has taken it.
fn forward(ports: &BTreeSet<u16>, forwarded: &mut BTreeMap<u16, Vec<Effect>>, ctx: &Context) {
    for (_, effects) in forwarded.extract_if(.., |port, _| !ports.contains(port)) {
        for effect in effects {
            effect.release();
        }
    }
    for &port in ports {
        forwarded.entry(port).or_insert_with(|| start_forwarding(port, ctx));
    }
}

fn start_forwarding(port: u16, ctx: &Context) -> Vec<Effect> {
    let mut effects = Vec::new();
    for ip in LOOPBACKS {
        let Ok(listener) = TcpListener::bind((ip, port)) else { break };
        let root = ctx.clone();
        let open = async move |_: &Descriptor| elsewhere(port, &root).await;
        if let Ok(effect) = relay::serve(listener, open, ctx) {
            effects.push(effect);
        }
    }
    effects
}

/// `is_ours` remembers for each listener whether it is ours, since finding out reads much of `/proc`.
fn own_ports(is_ours: &mut HashMap<u64, bool>) -> BTreeSet<u16> {
    let all = listeners::all();
    if all.iter().any(|it| !is_ours.contains_key(&it.inode)) {
        let mut held = HashSet::new();
        sockets_below(Path::new("/proc/self"), &mut held);
        *is_ours = all.iter().map(|it| (it.inode, held.contains(&it.inode))).collect();
    }
    all.iter().filter(|it| is_ours[&it.inode]).map(|it| it.port).collect()
}

/// The inodes of the sockets that a process's descendants have open.
fn sockets_below(process: &Path, held: &mut HashSet<u64>) {
    for thread in crate::paths::entries(&process.join("task")) {
        let children = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        for child in children.split_whitespace().map(|number| Path::new("/proc").join(number)) {
            let files = crate::paths::entries(&child.join("fd"));
            held.extend(files.filter_map(|file| socket_inode(&file.path())));
            sockets_below(&child, held);
        }
    }
}

/// The inode of the socket that a link in a process's `fd` folder stands for.
fn socket_inode(link: &Path) -> Option<u64> {
    let target = link.read_link().ok()?;
    let number = target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?;
    number.parse().ok()
}
