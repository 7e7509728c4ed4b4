//! The TCP sockets that wait for connections in this process's network.

/// One of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listener {
    /// Its port, on whatever address.
    pub port: u16,
    /// The number that tells this socket from any other.
    pub inode: u64,
}

/// All of them. Outside Linux there is no way to tell, and this is empty.
pub fn all() -> Vec<Listener> {
    // `/proc` takes milliseconds, since it goes through every connection of the machine.
    #[cfg(target_os = "linux")]
    if let Ok(listeners) = from_netlink() {
        return listeners;
    }
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(std::fs::read_to_string);
    tables.iter().flatten().flat_map(|table| table.lines().filter_map(from_line)).collect()
}

fn from_line(line: &str) -> Option<Listener> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [_, local, _, "0A", _, _, _, _, _, inode, ..] = fields[..] else { return None };
    let port = u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok()?;
    Some(Listener { port, inode: inode.parse().ok()? })
}

/// The layouts are those of sock_diag(7).
#[cfg(target_os = "linux")]
fn from_netlink() -> std::io::Result<Vec<Listener>> {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink, socket_with};
    use std::io::{ErrorKind, Read, Write};
    const BY_FAMILY: u16 = 20;
    const DONE: u16 = 3;
    const DUMP: u16 = 0x301;
    const TCP: u8 = 6;
    const LISTENING: u32 = 1 << 10;
    const HEADER_BYTES: usize = 16;

    let protocol = Some(netlink::SOCK_DIAG);
    let socket =
        socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?;
    let mut socket = std::fs::File::from(socket);
    let mut listeners = Vec::new();
    let mut buffer = vec![0; 32 << 10];
    for family in [AddressFamily::INET, AddressFamily::INET6] {
        let mut request = [0; 72];
        request[..4].copy_from_slice(&72u32.to_ne_bytes());
        request[4..6].copy_from_slice(&BY_FAMILY.to_ne_bytes());
        request[6..8].copy_from_slice(&DUMP.to_ne_bytes());
        request[16..18].copy_from_slice(&[family.as_raw() as u8, TCP]);
        request[20..24].copy_from_slice(&LISTENING.to_ne_bytes());
        socket.write_all(&request)?;
        'answer: loop {
            let count = socket.read(&mut buffer)?;
            let mut rest = &buffer[..count];
            while rest.len() > HEADER_BYTES {
                let number =
                    |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| rest[at + byte]));
                match u16::from_ne_bytes([rest[4], rest[5]]) {
                    BY_FAMILY => listeners.push(Listener {
                        port: u16::from_be_bytes([rest[HEADER_BYTES + 4], rest[HEADER_BYTES + 5]]),
                        inode: number(HEADER_BYTES + 68).into(),
                    }),
                    DONE if number(HEADER_BYTES) == 0 => break 'answer,
                    _ => return Err(ErrorKind::Unsupported.into()),
                }
                rest = rest.get((number(0) as usize).next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
    Ok(listeners)
}
