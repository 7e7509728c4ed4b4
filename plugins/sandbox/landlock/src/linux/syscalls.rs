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

/// `ip`: IP sockets are allowed, or reach nothing but this sandbox. `unix_paths`: Landlock decides which
/// named sockets can be reached.
pub fn restrict(ip: bool, unix_paths: bool) -> Result<()> {
    let argument = |index, test, value: i32| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value as u64)
    };
    let mut families = Vec::new();
    families.extend(
        ip.then_some([libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]).into_iter().flatten(),
    );
    families.extend(unix_paths.then_some(libc::AF_UNIX));
    let others = families
        .iter()
        .map(|family| argument(0, SeccompCmpOp::Ne, *family))
        .collect::<Result<Vec<_>, _>>()?;

    // An empty list of rules refuses every use. io_uring would make sockets behind the filter's back.
    let always =
        [libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key];
    let mut refused: BTreeMap<_, _> = always.map(|call| (call, Vec::new())).into();
    refused.insert(
        libc::SYS_socket,
        if others.is_empty() { Vec::new() } else { vec![SeccompRule::new(others)?] },
    );
    if !unix_paths {
        // One end of a datagram pair can send to any named socket.
        let of_kind =
            |kind| SeccompRule::new(vec![argument(1, SeccompCmpOp::MaskedEq(0xf), kind)?]);
        refused.insert(
            libc::SYS_socketpair,
            vec![of_kind(libc::SOCK_DGRAM)?, of_kind(libc::SOCK_RAW)?],
        );
    }
    if cfg!(target_arch = "x86_64") {
        refused.extend(refused.clone().into_keys().map(|call| (call | X32, Vec::new())));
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
