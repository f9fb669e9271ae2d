//! What a URL says besides its hosts. A setting may be given in several places, if they agree.

use redis::RedisConnectionInfo;

use super::{Form, advice, decode, malformed, require};
use crate::base::error::{Error, Result};

/// Words in the names of other clients' options. An unknown option that follows a password may be
/// the rest of that password, so it is named only if it has one of them.
const OPTION_WORDS: [&str; 13] =
    ["timeout", "ssl", "tls", "client", "name", "retr", "pool", "keep", "connect", "health", "cod", "max", "socket"];

#[derive(Default)]
pub(super) struct Options {
    database: Option<u32>,
    user: Option<String>,
    password: Option<String>,
    sentinel_user: Option<String>,
    sentinel_password: Option<String>,
    tls: Option<bool>,
    insecure: Option<bool>,
}

impl Options {
    /// From the login, the query and the fragment. `secure` is whether the scheme asks for TLS.
    pub(super) fn of(url: &url::Url, form: Form, secure: bool) -> Result<Self> {
        let mut this = Self {
            user: Some(decode(url.username())?).filter(|user| !user.is_empty()),
            password: url.password().map(decode).transpose()?,
            tls: secure.then_some(true),
            insecure: (url.fragment() == Some("insecure")).then_some(true),
            ..Self::default()
        };
        let fragment = "its only fragment is #insecure, and a # in a password must be percent-encoded";
        require(matches!(url.fragment(), None | Some("" | "insecure")), fragment)?;
        let mut after_password = false;
        for (number, (name, value)) in (1..).zip(pairs(url)) {
            // A + has always been a space in the URL of a socket, and itself in the others.
            let value = decode(&if form == Form::Socket { value.replace('+', " ") } else { value.into() })?;
            let key = name.to_ascii_lowercase();
            if !this.set(&key, &value, form)? {
                let is_word = name.len() <= 40 && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
                let known = OPTION_WORDS.iter().any(|word| key.contains(word));
                let safe = is_word && (known || !after_password && !value.trim_matches('=').is_empty());
                let advice = advice::for_option(&key).filter(|_| safe).unwrap_or(
                    "there are db, username, password, ssl, ssl_cert_reqs, protocol, family, sentinel_username and \
                     sentinel_password",
                );
                return Err(malformed(format!(
                    "option {} is unknown; {advice}",
                    if safe { format!("{name:?}") } else { number.to_string() }
                )));
            }
            after_password |= key.contains("pass");
        }
        require(form != Form::Socket || this.tls != Some(true), "a unix socket has no TLS")?;
        this.tls().map(|_| this)
    }

    /// False if there is no such option.
    fn set(&mut self, name: &str, value: &str, form: Form) -> Result<bool> {
        let either = |yes: &[&str], no: &[&str]| match value.to_ascii_lowercase().as_str() {
            word if yes.contains(&word) || no.contains(&word) => Ok(yes.contains(&word)),
            _ => Err(malformed(format!("{name} must be {} or {}", yes[0], no[0]))),
        };
        match name {
            "db" | "database" => self.set_database(value),
            "user" | "username" => agree("the user", &mut self.user, value.into()),
            "pass" | "password" => agree("the password", &mut self.password, value.into()),
            "sentinel_username" | "sentinel_password" if form != Form::Sentinel => {
                Err(malformed(format!("{name} needs redis+sentinel://")))
            }
            "sentinel_username" => agree(name, &mut self.sentinel_user, value.into()),
            "sentinel_password" => agree(name, &mut self.sentinel_password, value.into()),
            "ssl" | "tls" => agree("whether to use TLS", &mut self.tls, either(&["true", "1"], &["false", "0"])?),
            "ssl_cert_reqs" => {
                let insecure = either(&["none", "cert_none"], &["required", "cert_required"])?;
                agree("whether to verify certificates", &mut self.insecure, insecure)
            }
            // Locks work alike on both, so each connection speaks the one that it needs.
            "protocol" => either(&["resp2", "2"], &["resp3", "3"]).map(drop),
            // To ioredis, 0 means both IPv4 and IPv6. Every address of a host is tried here in any case.
            "family" => require(value == "0", "family must be 0, for IPv4 and IPv6; to use only one, give an address"),
            _ => return Ok(false),
        }
        .map(|()| true)
    }

    pub(super) fn set_database(&mut self, text: &str) -> Result<()> {
        let number = text.parse().map_err(|_| malformed("the database must be a number, 0 or more"))?;
        agree("the database", &mut self.database, number)
    }

    /// `None` without TLS, and otherwise whether certificates go unverified.
    pub(super) fn tls(&self) -> Result<Option<bool>> {
        match (self.tls, self.insecure) {
            (Some(true), _) if !cfg!(feature = "tls") => {
                Err(Error::unsupported("a rediss:// URL, or ssl=true, needs redlatch's `tls` feature"))
            }
            (Some(true), insecure) => Ok(Some(insecure == Some(true))),
            (_, insecure) => require(insecure.is_none(), "#insecure and ssl_cert_reqs need rediss://").map(|()| None),
        }
    }

    pub(super) fn login(&self) -> RedisConnectionInfo {
        login(self.user.as_deref(), self.password.as_deref()).set_db(self.database.unwrap_or(0).into())
    }

    pub(super) fn sentinel_login(&self) -> RedisConnectionInfo {
        login(self.sentinel_user.as_deref(), self.sentinel_password.as_deref())
    }
}

/// Whether the end of a login, and so the host, has landed in the query or the fragment.
pub(super) fn hold_a_host(url: &url::Url) -> bool {
    let is_login = |name: &str| ["user", "pass"].iter().any(|word| name.to_ascii_lowercase().contains(word));
    url.fragment().is_some_and(|fragment| fragment.contains('@'))
        || pairs(url).any(|(name, value)| name.contains('@') || value.contains('@') && !is_login(name))
}

fn pairs(url: &url::Url) -> impl Iterator<Item = (&str, &str)> {
    let pairs = url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}

fn agree<T: PartialEq>(what: &str, setting: &mut Option<T>, value: T) -> Result<()> {
    require(setting.as_ref().is_none_or(|given| *given == value), &format!("{what} is given twice, differently"))?;
    *setting = Some(value);
    Ok(())
}

fn login(user: Option<&str>, password: Option<&str>) -> RedisConnectionInfo {
    // A proxy may hang up on CLIENT SETINFO.
    let login = RedisConnectionInfo::default().set_skip_set_lib_name();
    match (user.filter(|user| !user.is_empty()), password.filter(|password| !password.is_empty())) {
        (None | Some("default"), None) => login,
        (None, Some(password)) => login.set_password(password),
        // A user that needs no password takes any.
        (Some(user), password) => login.set_username(user).set_password(password.unwrap_or_default()),
    }
}
