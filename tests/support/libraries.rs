//! Libraries to load, good and bad.

use super::*;
use std::sync::OnceLock;

/// A library that cargo built beside the tests.
pub fn built(name: &str) -> Vec<u8> {
    let file = format!("lib{}{}", name.replace('-', "_"), std::env::consts::DLL_SUFFIX);
    std::fs::read(std::env::current_exe().unwrap().with_file_name(file)).unwrap()
}

/// The library that holds a bundled plugin.
pub fn bundled(plugin: &str) -> Vec<u8> {
    built(&package_of(plugin))
}

/// The package that builds that library.
pub fn package_of(plugin: &str) -> String {
    for shared in repository().join("host/libraries").read_dir().unwrap().map(Result::unwrap) {
        let manifest = std::fs::read_to_string(shared.path().join("Cargo.toml")).unwrap();
        if manifest.contains(&format!("\n{plugin} = ")) {
            return format!("dsh-{}", shared.file_name().display());
        }
    }
    plugin.into()
}

/// The probe, as a build with this number.
pub fn probe(build: u32) -> Vec<u8> {
    static ORIGINAL: OnceLock<(Vec<u8>, usize)> = OnceLock::new();
    let (original, at) = ORIGINAL.get_or_init(|| {
        let library = built("probe");
        let at = memchr::memmem::find(&library, b"PROBE-BUILD-000000").unwrap() + 12;
        (library, at)
    });
    let mut library = original.clone();
    library[*at..at + 6].copy_from_slice(format!("{build:06}").as_bytes());
    library
}

/// A row of the probe, whose library lies beside the layer.
pub fn row(id: &str, config: Value) -> Value {
    json!({"id": id, "name": "./libprobe.so", "config": config})
}

pub fn with(mut row: Value, key: &str, value: impl Into<Value>) -> Value {
    row[key] = value.into();
    row
}

impl Rig {
    /// Saves `profile.yml` with these rows, and the probe if it is not there yet.
    pub fn profile(&self, extends: Option<&str>, rows: &[Value]) -> String {
        if !self.root.join("libprobe.so").exists() {
            self.write("libprobe.so", probe(0));
        }
        let extends = extends.map(|name| json!({ "extends": name }));
        self.layer("profile.yml", extends.into_iter().chain([json!({ "insert": rows })]).collect())
    }

    /// Saves a bundled plugin's library with new content, and gives what a row calls the plugin in it.
    pub fn rebuilt(&self, plugin: &str) -> String {
        let library = [bundled(plugin), fastrand::u64(..).to_le_bytes().into()].concat();
        format!("{}#{plugin}", self.write(&format!("{plugin}.so"), library))
    }

    /// Reloads a bundled plugin's row in the running host, and waits until the old one has gone.
    pub fn reload(&self, id: &str, plugin: &str) {
        let dump: Value =
            serde_yaml::from_str(&self.run(&["headless", "--dump-config"]).stdout).unwrap();
        let config = &dump[0]["insert"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["id"] == id)
            .unwrap()["config"];
        let row = json!({"id": id, "name": self.rebuilt(plugin), "config": config});
        self.patch(json!([with(row, "profiles", json!(["base", "headless"]))]));
        self.write(
            "user/state/patch.yml",
            String::from_utf8(self.read("user/state/patch.yml")).unwrap().replace("$${", "${"),
        );
        self.ctl(&["reload"]).success();
        wait_until("the old row has gone", || self.status()["retiring"] == json!([]));
    }

    /// Serves a profile of only these rows.
    pub fn serve_rows(&self, rows: &[Value]) -> Process {
        self.serve(&self.profile(None, rows))
    }

    pub fn reload_rows(&self, rows: &[Value]) -> Ended {
        self.profile(None, rows);
        self.ctl(&["reload"])
    }

    /// Builds the package in a folder below the root, and gives its library.
    pub fn cargo_build(&self, folder: &str) -> String {
        let messages =
            self.exec(folder, "cargo", &["build", "--message-format=json-render-diagnostics"]);
        dsh_abi::testing::built_library(&messages, &self.root).unwrap().display().to_string()
    }

    pub fn compile(&self, source: &str, flags: &[&str]) -> Vec<u8> {
        let include = repository().join("abi/raw/include");
        let source = repository().join(source);
        let mut cc = self.command("cc", &["-shared", "-fPIC", "-o", "../compiled.so", "-I"]);
        Process::start(cc.args([include, source]).args(flags)).wait().success();
        self.read("compiled.so")
    }
}

pub fn bundled_plugins() -> Vec<String> {
    let names = |folder: &std::path::Path| {
        let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap());
        entries
            .map(|entry| (entry.file_name().into_string().unwrap(), entry.path()))
            .collect::<Vec<_>>()
    };
    let families = names(&repository().join("plugins")).into_iter();
    families
        .flat_map(|(family, folder)| {
            names(&folder).into_iter().map(move |(name, _)| format!("{family}-{name}"))
        })
        .collect()
}
