//! Loads libraries, checks their tables, and calls through them.

#![allow(unsafe_code)]

mod inspect;
mod libraries;

pub use inspect::{platform_of, shared_plugins, version_numbers};
pub use libraries::{Libraries, Library, split_member};

use crate::suggest;
use dsh_abi::wire::raw::abi_stable::StableAbi;
use dsh_abi::wire::raw::abi_stable::abi_stability::abi_checking::{
    CheckingGlobals, check_layout_compatibility_with_globals,
};
use dsh_abi::wire::raw::abi_stable::type_layout::TypeLayout;
use dsh_abi::wire::raw::{DSH_ABI_MAJOR, DshFrame, DshHost, DshPlugin};
use dsh_abi::wire::{Bytes, Frame};
use dsh_abi::{Error, Result, bail};
use libloading::os::unix;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::rc::Rc;
use std::sync::OnceLock;

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub name: String,
    pub version: String,
}

/// A library in this process. It is never closed: thread-local destructors and buffers that it
/// lent out may need its code at any later time.
pub struct Loaded {
    handle: ManuallyDrop<unix::Library>,
    /// How many instances of its plugins are open.
    instances: Cell<usize>,
    /// The description of a table that has last passed the check. Its plugins share one.
    checked_layout: Cell<*const c_void>,
}

/// One plugin of a loaded library.
pub struct Plugin {
    pub manifest: Manifest,
    table: &'static DshPlugin,
    library: Rc<Loaded>,
}

impl Loaded {
    /// Loads a library, which runs its constructors.
    pub fn open(path: &Path) -> Result<Rc<Self>> {
        // SAFETY: installed plugins are trusted native code, and a new one was tried in a child first.
        // Binding everything now makes a missing symbol an error here, and not a crash later.
        let opened = unsafe { unix::Library::open(Some(path), unix::RTLD_NOW | unix::RTLD_LOCAL) };
        let handle = opened.map_err(|error| {
            let cause = Error::from(error).message.replace(&format!("{}: ", path.display()), "");
            let cause = cause.trim_start_matches("dlopen failed: ");
            Error::msg(format_args!("the system cannot load it: {cause}"))
        })?;
        Ok(Rc::new(Self {
            handle: ManuallyDrop::new(handle),
            instances: Cell::new(0),
            checked_layout: Cell::new(std::ptr::null()),
        }))
    }

    /// The plugin of that name, or else the only one. `path` is a file with the library's content.
    pub fn plugin(self: &Rc<Self>, name: Option<&str>, path: &Path) -> Result<Plugin> {
        if let Some(name) = name
            && let Some(plugin) = self.export(&inspect::symbol_of(name))?
        {
            return Ok(plugin);
        }
        if let Some(only) = self.export("dsh_plugin")? {
            let found = &only.manifest.name;
            if let Some(name) = name.filter(|name| name != found) {
                bail!("it has no plugin `{name}`, only `{found}`");
            }
            return Ok(only);
        }
        match (name, &shared_plugins(path)?[..]) {
            (_, []) => bail!(
                "it is not a dsh-host plugin: it does not export `dsh_plugin`, as `dsh_abi::plugin!` would"
            ),
            (Some(name), all) => {
                let hint = suggest::instead_of(name, all.iter().map(String::as_str));
                bail!("it has no plugin `{name}`; {hint}")
            }
            (None, [only]) => self.plugin(Some(only), path),
            (None, all) => bail!(
                "it holds several plugins ({}); put one after its path, as in `#{}`",
                all.join(", "),
                all[0]
            ),
        }
    }

    fn export(self: &Rc<Self>, symbol: &str) -> Result<Option<Plugin>> {
        // SAFETY: the ABI gives such a symbol this type.
        let entry =
            unsafe { self.handle.get::<unsafe extern "C" fn() -> *const DshPlugin>(symbol) };
        let Ok(entry) = entry else { return Ok(None) };
        // SAFETY: the function takes nothing, and gives null or a static table.
        let table = unsafe { check(entry(), self.checked_layout.get()) }?;
        self.checked_layout.set(table.layout);
        // SAFETY: the table was checked, and the ABI makes these C strings.
        let manifest = unsafe { Manifest { name: text(table.name), version: text(table.version) } };
        Ok(Some(Plugin { manifest, table, library: self.clone() }))
    }
}

/// Loads a library for one of its plugins.
pub fn open(path: &Path, name: Option<&str>) -> Result<Plugin> {
    Loaded::open(path)?.plugin(name, path)
}

/// # Safety
/// `table` must be null, or start with the ABI's major version and be what that version says.
unsafe fn check(
    table: *const DshPlugin,
    checked_layout: *const c_void,
) -> Result<&'static DshPlugin> {
    if table.is_null() {
        bail!("its `dsh_plugin` gives no table");
    }
    // SAFETY: each read is justified by the check before it.
    unsafe {
        let major = (*table).abi_major;
        if major != DSH_ABI_MAJOR {
            bail!(
                "it was built for ABI version {major}, and this host has version {DSH_ABI_MAJOR}; rebuild it"
            );
        }
        let size = (*table).size;
        let needed = size_of::<DshPlugin>();
        if size > std::mem::offset_of!(DshPlugin, layout)
            && (*table).layout != checked_layout
            && let Some(layout) = (*table).layout.cast::<TypeLayout>().as_ref()
        {
            check_layout_compatibility_with_globals(
                DshPlugin::LAYOUT,
                layout,
                &CheckingGlobals::new(),
            )
            .map_err(|errors| inspect::layout_refusal(&errors))?;
        }
        if size < needed {
            bail!(
                "its table has {size} bytes, and ABI version {DSH_ABI_MAJOR} needs {needed}; rebuild it"
            );
        }
        let functions = [
            (&raw const (*table).open).cast::<usize>(),
            (&raw const (*table).deliver).cast(),
            (&raw const (*table).close).cast(),
        ];
        if functions.iter().any(|function| **function == 0) {
            bail!("its table lacks one of `open`, `deliver` and `close`");
        }
        Ok(&*table)
    }
}

/// # Safety
/// `string` must be null or a C string.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    let string = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) });
    string.unwrap_or_default().to_string_lossy().into_owned()
}

static RECEIVE: OnceLock<fn(u64, Frame)> = OnceLock::new();
static HOST: DshHost = DshHost { size: size_of::<DshHost>(), send };

unsafe extern "C" fn send(token: u64, frame: *const DshFrame) {
    // SAFETY: the ABI makes the frame valid for this call.
    if let (Some(receive), Some(frame)) = (RECEIVE.get(), unsafe { frame.as_ref() }) {
        // SAFETY: as above.
        receive(token, unsafe { Frame::keep(frame) });
    }
}

impl Plugin {
    /// Makes an instance. `receive` gets its frames on any thread, and is the same for all.
    pub fn open(self, token: u64, receive: fn(u64, Frame)) -> Opened {
        RECEIVE.get_or_init(|| receive);
        self.library.instances.update(|count| count + 1);
        // SAFETY: the table was checked, and `Plugin` never leaves the host's thread.
        let instance = unsafe { (self.table.open)(&HOST, token) };
        Opened { plugin: self, instance }
    }

    /// Lets go of its library's code. What is still needed is read again.
    pub fn give_back_pages(&self) {
        crate::os::give_back_clean_pages(std::ptr::from_ref(self.table).cast());
    }

    /// The JSON Schema of its config, or null.
    pub fn schema(&self) -> Value {
        let Some(schema) = self.table.schema else { return Value::Null };
        // SAFETY: the function gives valid bytes, with one reference that is ours to drop.
        let json = unsafe {
            let given = schema();
            let json = Bytes::keep(given);
            if let Some(owner) = given.owner.as_ref() {
                (owner.release)(given.owner);
            }
            json
        };
        serde_json::from_slice(&json).unwrap_or_default()
    }
}

pub struct Opened {
    pub plugin: Plugin,
    instance: *mut c_void,
}

impl Opened {
    pub fn deliver(&mut self, frame: &Frame) {
        // SAFETY: the instance is open, and `&mut` keeps calls to it apart.
        frame.lend(|lent| unsafe { (self.plugin.table.deliver)(self.instance, lent) });
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        // SAFETY: the instance is open, and is not used again.
        unsafe { (self.plugin.table.close)(self.instance) };
        let instances = &self.plugin.library.instances;
        instances.update(|count| count - 1);
        if instances.get() == 0 && !crate::os::exiting() {
            self.plugin.give_back_pages();
        }
    }
}
