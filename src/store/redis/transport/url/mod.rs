//! URLs as people paste them. Every part of one is honoured or refused. No error
//! repeats a value, since a malformed URL may have its password anywhere.

mod advice;
mod options;

use std::fmt;

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

pub(super) use self::advice::explain_login;
use self::options::Options;
use crate::base::error::{Error, Result};

#[derive(Clone)]
pub(crate) enum Url {
    /// One server, or any nodes of a cluster. Never empty.
    Servers(Vec<ConnectionInfo>),
    Sentinel {
        sentinels: Vec<ConnectionInfo>,
        master: String,
        /// How to connect to the master, but for its address.
        data: Box<ConnectionInfo>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Server,
    Socket,
    Cluster,
    Sentinel,
}

fn malformed(why: impl fmt::Display) -> Error {
    Error::invalid(format!("the Redis URL is malformed: {why}"))
}

fn require(condition: bool, otherwise: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(malformed(otherwise)) }
}

impl Url {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let text = unquoted(text);
        let (form, secure, rest) = scheme(text).ok_or_else(|| not_a_url(text))?;
        // The url crate takes only one host, so the hosts are cut out and parsed one by one.
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let url = url::Url::parse(&format!("redis://{login}@host{rest}")).map_err(malformed)?;

        // In these cases part of a password would be taken for a host or a path, and printed.
        let places = format!("{authority}{}", url.path()).to_ascii_lowercase();
        let stray = |mark| places.contains(&format!("{mark}password=")) || places.contains(&format!("{mark}pass="));
        require(![',', ';', '&', '/', ' ', '_'].into_iter().any(stray), "its options must follow a ?")?;
        let cut_short = url.path().contains('@') && (form != Form::Socket || url.path().contains(':'));
        require(!cut_short && !options::hold_a_host(&url), "a /, ? or # in a password must be percent-encoded")?;

        let mut options = Options::of(&url, form, secure)?;
        if form == Form::Socket {
            let socket = url::Url::parse(&format!("unix://{hosts}{}", url.path())).ok();
            let socket = socket.and_then(|socket| socket.into_connection_info().ok());
            let socket = socket.ok_or_else(|| malformed("a socket is written as unix:///path/to/socket"))?;
            return Ok(Self::Servers(vec![socket.set_redis_settings(options.login())]));
        }
        let path = url.path().trim_matches('/');
        let (master, database) =
            if form == Form::Sentinel { path.split_once('/').unwrap_or((path, "")) } else { ("", path) };
        if !database.is_empty() {
            options.set_database(database)?;
        }
        let default_port = if form == Form::Sentinel { 26379 } else { 6379 };
        let server = |host: &str| Ok(server(host.trim(), default_port, &options)?.set_redis_settings(options.login()));
        let servers: Vec<_> = hosts.split(',').map(server).collect::<Result<_>>()?;
        if form != Form::Sentinel {
            let several = "several hosts need redis+cluster://, redis+sentinel:// or Redlock";
            return require(form == Form::Cluster || servers.len() == 1, several).map(|()| Self::Servers(servers));
        }
        let nameless = "the master's name must follow the hosts, as in redis+sentinel://host:26379/mymaster";
        require(!master.is_empty(), nameless)?;
        Ok(Self::Sentinel {
            data: Box::new(servers[0].clone()),
            sentinels: servers.into_iter().map(|info| info.set_redis_settings(options.sentinel_login())).collect(),
            master: decode(master)?,
        })
    }

    /// The servers that it names.
    pub(crate) fn seeds(&self) -> &[ConnectionInfo] {
        let (Self::Servers(seeds) | Self::Sentinel { sentinels: seeds, .. }) = self;
        seeds
    }

    /// The address, if this names just one server.
    pub(crate) fn only_address(&self) -> Option<String> {
        match self {
            Self::Servers(servers) if servers.len() == 1 => Some(servers[0].addr().to_string().to_ascii_lowercase()),
            _ => None,
        }
    }
}

/// Only the addresses, since even a user name may be a misplaced password.
impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.seeds().iter().map(|seed| seed.addr().to_string()).collect::<Vec<_>>().join(","))
    }
}

/// Without the spaces and quotes that an environment file leaves around it.
pub(crate) fn unquoted(mut text: &str) -> &str {
    loop {
        text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        match ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)) {
            Some(inner) => text = inner,
            None => return text,
        }
    }
}

/// The form, whether the scheme asks for TLS, and the text from the login on.
fn scheme(text: &str) -> Option<(Form, bool, &str)> {
    let (scheme, rest) = text.split_once(':')?;
    let scheme = scheme.to_ascii_lowercase().replace("valkey", "redis");
    let secure = scheme.starts_with("rediss");
    let form = match scheme.replacen("rediss", "redis", 1).as_str() {
        "redis" => Form::Server,
        "redis+cluster" => Form::Cluster,
        "redis+sentinel" => Form::Sentinel,
        "unix" | "redis+unix" => Form::Socket,
        _ => return None,
    };
    Some((form, secure, rest.strip_prefix("//").or((form == Form::Socket).then_some(rest))?))
}

/// For `host:6380,password=..,ssl=True`, the form of .NET's clients, it gives the URL to write.
fn not_a_url(text: &str) -> Error {
    let text = text.to_ascii_lowercase();
    let Some((first, _)) = text.split_once(',').filter(|_| text.contains('=')) else {
        return malformed(
            "it must start with redis://, rediss://, valkey://, redis+cluster://, redis+sentinel:// or unix://",
        );
    };
    let has_port = first.rsplit_once(':').is_some_and(|(host, port)| is_host_name(host) && port.parse::<u16>().is_ok());
    let scheme = if text.contains("ssl=true") { "rediss" } else { "redis" };
    let address = if has_port { first } else { "HOST:PORT" };
    malformed(format!("write this list of settings as {scheme}://:PASSWORD@{address}, percent-encoding the password"))
}

fn is_host_name(host: &str) -> bool {
    !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

fn server(host: &str, default_port: u16, options: &Options) -> Result<ConnectionInfo> {
    require(!host.is_empty(), "a host is missing")?;
    let url = url::Url::parse(&format!("redis://{host}")).ok().filter(|url| url.port() != Some(0));
    let bad = "a host must be a name or an address, in [brackets] if it is IPv6, and a port must be 1 to 65535";
    let url = url.ok_or_else(|| malformed(bad))?;
    let host = match url.host() {
        Some(url::Host::Ipv6(address)) => address.to_string(),
        Some(url::Host::Domain(name)) if is_host_name(name) && !host.contains(char::is_control) => name.into(),
        _ => return Err(malformed(bad)),
    };
    require(!matches!(&*host, "0.0.0.0" | "::"), "its host is a wildcard address")?;
    let port = url.port().unwrap_or(default_port);
    let address = match options.tls()? {
        Some(insecure) => ConnectionAddr::TcpTls { host, port, insecure, tls_params: None },
        None => ConnectionAddr::Tcp(host, port),
    };
    address.into_connection_info().map_err(malformed)
}

fn decode(text: &str) -> Result<String> {
    Ok(percent_decode_str(text).decode_utf8().map_err(|_| malformed("it is not UTF-8 once decoded"))?.into_owned())
}

/// `like`, at another host and port.
pub(super) fn moved_to(like: &ConnectionInfo, host: &str, port: u16) -> ConnectionInfo {
    let mut address = like.addr().clone();
    match &mut address {
        ConnectionAddr::TcpTls { host: old_host, port: old_port, .. } => (*old_host, *old_port) = (host.into(), port),
        _ => address = ConnectionAddr::Tcp(host.into(), port),
    }
    like.clone().set_addr(address)
}

pub(super) fn host_of(info: &ConnectionInfo) -> &str {
    match info.addr() {
        ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host,
        _ => "localhost",
    }
}

/// What may be shown of a URL: its addresses.
pub(crate) fn redact(url: &str) -> String {
    Url::parse(url).map_or("(an unusable URL)".into(), |url| format!("{url:?}"))
}
