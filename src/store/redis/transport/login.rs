//! Logs a connection in with the credentials of a provider, and again before they expire.

use std::future::pending;
use std::time::Duration;

use futures_util::future::FutureExt;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionInfo, Value};
use tokio::time::sleep;

use super::dial::{self, within};
use super::driver::Connection;
use super::request::Lane;
use super::{Settings, failure, url};
use crate::base::error::{Error, Result};
use crate::base::{backoff, telemetry};
use crate::store::{Credentials, Provider};

/// A provider that caches may give the same token until it has all but expired, and is then asked this often.
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

pub(super) fn refuse_two_passwords(settings: &Settings, servers: &[ConnectionInfo]) -> Result<()> {
    let has_password = |info: &ConnectionInfo| info.redis_settings().password().is_some_and(|it| !it.is_empty());
    if settings.credentials.is_some() && servers.iter().any(has_password) {
        return Err(Error::invalid("credentials or password_file is set, so the URL must have no password"));
    }
    Ok(())
}

/// Dials a server that keeps locks. A sentinel has a login of its own, which the provider does not give.
pub(super) async fn dial(
    info: &ConnectionInfo,
    settings: &Settings,
    config: AsyncConnectionConfig,
    lane: Lane,
) -> Result<Connection> {
    let Some(login) = Login::new(settings, info.addr().to_string(), info.redis_settings().username()) else {
        let dialled = dial::dial(info, &settings.certificates, config, lane).await;
        return dialled.map_err(|error| url::explain_login(info, error));
    };
    let credentials = login.fetch().await?;
    let mut greeting = info.redis_settings().clone().set_password(&credentials.password);
    if let Some(username) = &credentials.username {
        greeting = greeting.set_username(username);
    }
    let connection =
        dial::dial(&info.clone().set_redis_settings(greeting), &settings.certificates, config, lane).await?;
    Ok(login.keep_up(connection, credentials.time_left()))
}

/// For a connection that a pool has made, and that is open already.
pub(super) async fn log_in(mut connection: Connection, settings: &Settings, server: String) -> Result<Connection> {
    let Some(login) = Login::new(settings, server, None) else {
        return Ok(connection);
    };
    let lifetime = login.send(&mut connection.requests).await?;
    Ok(login.keep_up(connection, lifetime))
}

struct Login {
    provider: Provider,
    server: String,
    /// That of the URL.
    username: Option<String>,
    timeout: Duration,
}

impl Login {
    fn new(settings: &Settings, server: String, username: Option<&str>) -> Option<Self> {
        let (provider, timeout) = (settings.credentials.clone()?, settings.request_timeout);
        Some(Self { provider, server, username: username.map(String::from), timeout })
    }

    /// It has only a part of the request timeout, so that the error can say that the provider was slow, and not Redis.
    async fn fetch(&self) -> Result<Credentials> {
        let fetched = tokio::time::timeout(self.timeout * 2 / 3, self.provider.fetch(&self.server)).await;
        let mut credentials = fetched.map_err(|_| {
            Error::unavailable(format!("the provider of credentials for {} did not answer in time", self.server))
        })??;
        credentials.username = credentials.username.or_else(|| self.username.clone());
        Ok(credentials)
    }

    /// Gives the lifetime of the new credentials.
    async fn send(&self, connection: &mut MultiplexedConnection) -> Result<Option<Duration>> {
        let credentials = self.fetch().await?;
        let Credentials { username, password, .. } = &credentials;
        let answer = async {
            match connection.send_packed_command(redis::cmd("AUTH").arg(username).arg(password)).await {
                Ok(Value::ServerError(error)) => Err(failure::from_server(&self.server, &error)),
                answer => {
                    answer.map(|_| credentials.time_left()).map_err(|error| failure::from_client(&self.server, error))
                }
            }
        };
        within(self.timeout, &self.server, answer).await
    }

    /// Makes the renewal of the login part of the connection's driver, so that it ends with the connection.
    fn keep_up(self, mut connection: Connection, lifetime: Option<Duration>) -> Connection {
        if lifetime.is_none() {
            return connection;
        }
        let (driver, requests) = (connection.driver.0.take(), connection.requests.clone());
        let both = async move {
            tokio::select! {
                biased;
                () = self.renew(requests, lifetime) => {}
                () = driver.unwrap_or_else(|| pending().boxed()) => {}
            }
        };
        connection.driver.0 = Some(both.boxed());
        connection
    }

    /// It never ends. A refused `AUTH` leaves the connection logged in as it was, so it is only tried again.
    async fn renew(self, mut connection: MultiplexedConnection, mut lifetime: Option<Duration>) {
        while let Some(left) = lifetime {
            sleep((left / 3 * 2).max(MIN_PAUSE)).await;
            let mut failures = 0;
            lifetime = loop {
                match self.send(&mut connection).await {
                    Ok(lifetime) => break lifetime,
                    Err(error) if failures == 0 => telemetry::login_failed(&self.server, &error),
                    Err(_) => {}
                }
                sleep(backoff::pause_after(failures, MAX_PAUSE_AFTER_FAILURE).max(MIN_PAUSE)).await;
                failures = failures.saturating_add(1);
            };
        }
        pending().await
    }
}
