//! The seccomp filter, for the ways out that are not paths.

use dsh_abi::Result;
use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use std::collections::BTreeMap;

/// On x86-64 each call also has a number with this bit set.
const X32: i64 = 0x4000_0000;

/// What commands may do with one family of sockets.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Something else keeps them from what is outside, or nothing has to.
    Free,
    /// Only the kinds that must connect before they send, since the supervisor sees no message.
    Supervised,
    Refused,
}

fn argument(index: u8, test: SeccompCmpOp, value: i32) -> Result<SeccompCondition> {
    Ok(SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value as u64)?)
}

fn is_kind(kind: i32) -> Result<SeccompCondition> {
    argument(1, SeccompCmpOp::MaskedEq(0xf), kind)
}

fn has_flag(index: u8, flag: i32) -> Result<Vec<SeccompRule>> {
    Ok(vec![SeccompRule::new(vec![argument(index, SeccompCmpOp::MaskedEq(flag as u64), flag)?])?])
}

fn refused_sockets(ip: Reach, unix: Reach) -> Result<Vec<SeccompRule>> {
    let is_family = |family| argument(0, SeccompCmpOp::Eq, family);
    let other_protocol = |protocol| argument(2, SeccompCmpOp::Ne, protocol);
    // Netlink tells of interfaces and listeners. Its other protocols can reach processes.
    let mut refused = vec![vec![
        is_family(libc::AF_NETLINK)?,
        other_protocol(libc::NETLINK_ROUTE)?,
        other_protocol(libc::NETLINK_SOCK_DIAG)?,
    ]];
    let mut other_family = vec![argument(0, SeccompCmpOp::Ne, libc::AF_NETLINK)?];
    for (family, reach) in [(libc::AF_INET, ip), (libc::AF_INET6, ip), (libc::AF_UNIX, unix)] {
        if reach != Reach::Refused {
            other_family.push(argument(0, SeccompCmpOp::Ne, family)?);
        }
        if reach != Reach::Supervised {
            continue;
        }
        refused.push(vec![is_family(family)?, is_kind(libc::SOCK_DGRAM)?]);
        refused.push(vec![is_family(family)?, is_kind(libc::SOCK_RAW)?]);
        if family != libc::AF_UNIX {
            refused.push(vec![is_family(family)?, is_kind(libc::SOCK_SEQPACKET)?]);
            refused.push(vec![is_family(family)?, is_kind(libc::SOCK_DCCP)?]);
            let not_tcp =
                vec![is_family(family)?, other_protocol(0)?, other_protocol(libc::IPPROTO_TCP)?];
            refused.push(not_tcp);
        }
    }
    refused.push(other_family);
    Ok(refused.into_iter().map(SeccompRule::new).collect::<Result<_, _>>()?)
}

pub fn restrict(ip: Reach, unix: Reach) -> Result<()> {
    // An empty list of rules refuses every use. io_uring would make sockets behind the filter's back.
    let always =
        [libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key];
    let mut refused: BTreeMap<_, _> = always.map(|call| (call, Vec::new())).into();
    refused.insert(libc::SYS_socket, refused_sockets(ip, unix)?);
    if unix != Reach::Free {
        // One end of a datagram pair can send to any named socket.
        let kinds = vec![
            SeccompRule::new(vec![is_kind(libc::SOCK_DGRAM)?])?,
            SeccompRule::new(vec![is_kind(libc::SOCK_RAW)?])?,
        ];
        refused.insert(libc::SYS_socketpair, kinds);
    }
    if ip == Reach::Supervised {
        // This flag connects without `connect`.
        refused.insert(libc::SYS_sendto, has_flag(3, libc::MSG_FASTOPEN)?);
        refused.insert(libc::SYS_sendmsg, has_flag(2, libc::MSG_FASTOPEN)?);
        refused.insert(libc::SYS_sendmmsg, has_flag(3, libc::MSG_FASTOPEN)?);
    }
    if ip == Reach::Supervised || unix == Reach::Supervised {
        // A process that outlived the supervisor could take its place.
        let own_supervisor = has_flag(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32)?;
        refused.insert(libc::SYS_seccomp, own_supervisor);
    }
    if cfg!(target_arch = "x86_64") {
        // That ABI has numbers of its own for `sendmsg` and `sendmmsg`.
        let others = [libc::SYS_connect, libc::SYS_listen, 518, 538];
        let calls: Vec<_> = refused.keys().copied().chain(others).collect();
        refused.extend(calls.into_iter().map(|call| (call | X32, Vec::new())));
    }
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(
        refused,
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        architecture,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
