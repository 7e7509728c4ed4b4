//! Telling a secret from a setting.

use std::ops::Range;

/// How the tokens of well-known services start.
const TOKEN_STARTS: [&str; 16] = [
    "sk-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "AIza",
    "hf_",
    "pypi-",
    "eyJ",
];
/// A key with one of these before it may be a field's name.
const KINDS_OF_FIELD: [&str; 10] = [
    "SORT",
    "PRIMARY",
    "PARTITION",
    "FOREIGN",
    "RANGE",
    "GROUP",
    "CACHE",
    "ORDER",
    "INDEX",
    "ROUTING",
];

/// Whether a variable or a config key with this name is likely to hold a secret.
pub fn looks_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words = ["KEY", "SECRET", "TOKEN", "PASSWORD", "PASSWD", "CREDENTIAL", "COOKIE"];
    let parts = ["AUTH", "AUTHORIZATION", "PASS", "PASSPHRASE", "PAT", "DSN"];
    words.iter().any(|word| name.contains(word))
        || name.split(['_', '-']).any(|part| parts.contains(&part))
}

/// Whether this is a secret, by its name and its value together. `MAX_TOKENS=4096` and
/// `SORT_KEY=date` are not.
pub fn is_secret(name: &str, value: &str) -> bool {
    if has_password(value) || is_known_token(value) {
        return true;
    }
    let name = name.to_ascii_uppercase();
    let others = ["TOKENIZER", "KEYBOARD", "KEYWORD", "KEYMAP", "KEYCLOAK", "MONKEY", "HOTKEY"];
    let name = others.iter().fold(name, |name, word| name.replace(word, ""));
    let is_switch = ["", "true", "false", "yes", "no", "on", "off", "0", "1"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word));
    if is_switch || !looks_secret(&name) {
        return false;
    }
    // A password can be any short word or number.
    if name.contains("PASS") || name.contains("SECRET") {
        return true;
    }
    let is_count = value.len() <= 7 && value.bytes().all(|byte| byte.is_ascii_digit());
    let is_field = KINDS_OF_FIELD.iter().any(|kind| name.ends_with(&format!("{kind}_KEY")));
    !(is_count || (is_field && value.len() <= 24))
}

fn is_known_token(value: &str) -> bool {
    let is_one_word = !value.contains([' ', '/']);
    value.len() >= 20 && is_one_word && TOKEN_STARTS.iter().any(|start| value.starts_with(start))
}

/// Where each address in `text` has the part between `://` and `@`.
pub(super) fn user_parts(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("://").filter_map(|(at, mark)| {
        let start = at + mark.len();
        let authority = text[start..].split(['/', ' ', '\n', '"']).next()?;
        Some(start..start + authority.rfind('@')?)
    })
}

/// Whether `value` is an address with a password in it.
pub fn has_password(value: &str) -> bool {
    user_parts(value).any(|part| value[part].contains(':'))
}

/// The text with no user or password in its addresses. A token often stands as the user.
pub fn without_credentials(text: &str) -> String {
    let mut clean = String::new();
    let mut copied = 0;
    for part in user_parts(text).filter(|part| &text[part.clone()] != "git") {
        clean += text.get(copied..part.start).unwrap_or_default();
        copied = part.end + 1;
    }
    clean + &text[copied..]
}
