//! What the loader and the transport need from the system. macOS is untested.

#![allow(unsafe_code)]

use dsh_abi::Descriptor;
use nix::libc;
use nix::sys::socket::MsgFlags;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub const RECEIVE_CLOEXEC: MsgFlags = cfg_select! {
    target_os = "linux" => { MsgFlags::MSG_CMSG_CLOEXEC }
    _ => { MsgFlags::empty() }
};

static EXITING: AtomicBool = AtomicBool::new(false);

pub fn begin_exit() {
    EXITING.store(true, Ordering::Relaxed);
}

pub fn exiting() -> bool {
    EXITING.load(Ordering::Relaxed)
}

/// One thread runs the kernel and every row, so a call between rows never waits for a hop.
pub fn runtime() -> io::Result<tokio::runtime::LocalRuntime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default())
}

/// This program, even after an upgrade has replaced its file.
pub fn own_executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// A short path that leads to an open file or folder, whatever has happened to its own.
pub fn path_of(open: &File, original: &Path) -> PathBuf {
    match cfg!(target_os = "linux") {
        true => format!("/proc/self/fd/{}", open.as_raw_fd()).into(),
        false => original.into(),
    }
}

/// Gives standard input and output. From now on, a stray read gets nothing, and a stray print goes
/// to standard error.
pub fn take_standard_streams() -> io::Result<(OwnedFd, OwnedFd)> {
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    nix::unistd::dup2_stdout(io::stderr())?;
    Ok((input, output))
}

/// A crash runs no undo, and would leave the person with a terminal that does not echo.
pub fn restore_terminal_after_a_crash(input: &OwnedFd) {
    use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
    static FOUND: OnceLock<(OwnedFd, libc::termios)> = OnceLock::new();

    extern "C" fn restore(signal: libc::c_int) {
        const PLAIN_PASTES: &[u8] =
            b"\x1b[?2004l\r\ndsh-host has crashed. `--continue` goes on where it was.\r\n";
        let Some((terminal, modes)) = FOUND.get() else { return };
        // SAFETY: these calls are safe in a signal handler, and their arguments live for ever.
        unsafe {
            libc::tcsetattr(terminal.as_raw_fd(), libc::TCSANOW, modes);
            libc::write(terminal.as_raw_fd(), PLAIN_PASTES.as_ptr().cast(), PLAIN_PASTES.len());
            libc::raise(signal);
        }
    }

    let (Ok(modes), Ok(terminal)) = (nix::sys::termios::tcgetattr(input), input.try_clone()) else {
        return;
    };
    FOUND.get_or_init(|| (terminal, modes.into()));
    let action = SigAction::new(
        SigHandler::Handler(restore),
        SaFlags::SA_RESETHAND | SaFlags::SA_ONSTACK,
        SigSet::empty(),
    );
    for signal in [Signal::SIGABRT, Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL] {
        // SAFETY: see the handler.
        let _ = unsafe { sigaction(signal, &action) };
    }
}

pub fn watch(descriptor: Descriptor, interest: Interest) -> io::Result<AsyncFd<Descriptor>> {
    // SAFETY: a `Descriptor` keeps one file open under one number for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?)
}

/// A child is stopped by its host and not by Ctrl-C, and it dies if its host is killed.
pub fn detach_from_terminal_and_follow_parent() {
    let _ = nix::unistd::setsid();
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL);
}

pub fn glibc_version() -> Option<String> {
    cfg_select! {
        target_env = "gnu" => {
            // SAFETY: it gives a static C string.
            Some(unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy().into())
        }
        _ => { None }
    }
}

pub fn has_pthread_keys(wanted: usize) -> bool {
    let create = |_| {
        let mut key = 0;
        // SAFETY: `key` is a valid place for the result.
        (unsafe { libc::pthread_key_create(&mut key, None) } == 0).then_some(key)
    };
    let keys: Vec<_> = (0..wanted).map_while(create).collect();
    for key in &keys {
        // SAFETY: the key was made above, and nobody has seen it.
        unsafe { libc::pthread_key_delete(*key) };
    }
    keys.len() == wanted
}

/// Lets go of the memory behind constant data of this program. It is read again if it is needed.
pub fn drop_pages(constant: &'static [u8]) {
    // SAFETY: embedded files lie in a read-only mapping of the executable.
    unsafe { discard(constant.as_ptr().addr(), constant.len()) }
}

/// # Safety
/// The range must lie in a file mapping that was never written to.
unsafe fn discard(address: usize, length: usize) {
    // SAFETY: `sysconf` has no preconditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let start = address.next_multiple_of(page);
    let end = (address + length) / page * page;
    if start < end {
        // SAFETY: the caller vouches that the file gives the same bytes again.
        unsafe { libc::madvise(start as *mut _, end - start, libc::MADV_DONTNEED) };
    }
}

/// Lets go of the code and constants of the library that holds `address`.
#[cfg(target_os = "linux")]
pub fn give_back_clean_pages(address: *const libc::c_void) {
    unsafe extern "C" fn visit(
        library: *mut libc::dl_phdr_info,
        _: usize,
        base: *mut libc::c_void,
    ) -> i32 {
        const DT_TEXTREL: usize = 22;
        // SAFETY: the loader passes a valid description. Segments that are not writable are clean,
        // unless the library relocates its code.
        unsafe {
            let library = &*library;
            // Reading the headers of the others would bring their pages back.
            if library.dlpi_addr as usize != base.addr() {
                return 0;
            }
            let headers =
                std::slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into()).to_vec();
            let of_type = |kind| headers.iter().filter(move |header| header.p_type == kind);
            let relocates_code = of_type(libc::PT_DYNAMIC).any(|header| {
                let start = base.byte_add(header.p_vaddr as usize);
                let size = header.p_memsz as usize;
                let tags = std::slice::from_raw_parts(
                    start.cast::<[usize; 2]>(),
                    size / size_of::<[usize; 2]>(),
                );
                tags.iter().any(|[tag, _]| *tag == DT_TEXTREL)
            });
            for header in
                of_type(libc::PT_LOAD).filter(|it| it.p_flags & libc::PF_W == 0 && !relocates_code)
            {
                discard(base.addr() + header.p_vaddr as usize, header.p_memsz as usize);
            }
            1
        }
    }
    let mut library = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills in `library` when it succeeds, and `visit` gets the base that it wants.
    unsafe {
        if libc::dladdr(address, library.as_mut_ptr()) != 0 {
            libc::dl_iterate_phdr(Some(visit), library.assume_init().dli_fbase);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn give_back_clean_pages(_address: *const libc::c_void) {}
