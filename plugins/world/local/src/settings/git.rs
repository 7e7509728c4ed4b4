//! The person's git config: who they are and how they work, and not how they log in.

use super::{CleanCopy, HEADING, Settings, config_home};
use crate::git::config::{self, Setting};
use dsh_abi::secrets::{is_secret, without_credentials};
use dsh_abi::{Result, in_home};
use std::path::Path;

const MAX_FILES: usize = 50;
const KEPT: &str = "user.name user.email user.useconfigonly author committer init.defaultbranch core.abbrev \
    core.commentchar core.longpaths diff merge safe filter url protocol submodule.recurse commit.cleanup \
    http.sslverify http.postbuffer http.version i18n apply am grep blame";
/// These name a file that git must be able to read.
const NAMING: &str =
    "core.excludesfile core.attributesfile core.hookspath commit.template http.sslcainfo";
/// A signature needs a key, and a commit would fail for lack of it.
const SIGNING: [&str; 3] = ["gpgsign", "signingkey", "forcesignannotated"];

impl Settings {
    pub(super) fn copy_git(
        &mut self,
        folder: &Path,
        is_agents: &impl Fn(&Path) -> bool,
    ) -> Result<()> {
        let files = config::personal_files();
        let mut text = String::from(HEADING);
        let mut count = 0;
        for file in &files {
            text += &self.clean_git(file, folder, &mut count, is_agents)?;
        }
        self.named.extend(["ignore", "attributes"].map(|it| config_home().join("git").join(it)));
        if let Some(original) = files.into_iter().rfind(|file| file.exists()) {
            let file = folder.join("gitconfig");
            std::fs::write(&file, text)?;
            self.copies.push(CleanCopy { original, file, variable: Some("GIT_CONFIG_GLOBAL") });
        }
        Ok(())
    }

    /// What it includes is copied too, so that git still judges the conditions.
    fn clean_git(
        &mut self,
        file: &Path,
        folder: &Path,
        count: &mut usize,
        is_agents: &impl Fn(&Path) -> bool,
    ) -> Result<String> {
        let original = self.read(file, is_agents).unwrap_or_default();
        let mut text = String::new();
        for mut setting in config::parse(original.as_bytes()).unwrap_or_default() {
            if *count < MAX_FILES
                && let Some(included) = setting.included(file)
            {
                *count += 1;
                let copy = folder.join(format!("gitconfig-{count}"));
                std::fs::write(&copy, self.clean_git(&included, folder, count, is_agents)?)?;
                setting.value = copy.display().to_string();
            } else if setting.is_among(NAMING) {
                self.named.push(in_home(&setting.value));
            } else if !is_kept(&setting) {
                continue;
            }
            setting.name = without_credentials(&setting.name);
            setting.value = without_credentials(&setting.value);
            text += &setting.written();
        }
        Ok(text)
    }
}

fn is_kept(setting: &Setting) -> bool {
    let is_wanted = setting.is_harmless() || setting.is_among(KEPT);
    let value = without_credentials(&setting.value);
    is_wanted && !SIGNING.contains(&setting.key()) && !is_secret(setting.key(), &value)
}
