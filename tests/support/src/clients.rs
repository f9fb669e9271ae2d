//! A single server, and clients of it.

use redlatch::testing::{Relay, Server};
use redlatch::{Builder, Client};

/// A new server, and a client of it with the default settings.
pub async fn server_and_client() -> (Server, Client) {
    let server = Server::start().await.unwrap();
    let client = Client::connect(server.url()).await.unwrap();
    (server, client)
}

/// A client with the default settings that reaches `server` through a relay.
pub async fn relayed(server: &Server) -> (Relay, Client) {
    relayed_with(server, |defaults| defaults).await
}

/// A client with `settings` that reaches `server` through a relay.
pub async fn relayed_with(server: &Server, settings: fn(Builder) -> Builder) -> (Relay, Client) {
    let relay = Relay::start(server.addr()).unwrap();
    let client = settings(Client::builder(relay.url())).connect().await.unwrap();
    (relay, client)
}

/// A server on which scripts may not call `command`, since that is now the name of REPLCONF.
pub async fn server_forbidding_in_scripts(command: &str) -> Server {
    let args = ["--rename-command", command, "", "--rename-command", "replconf", command];
    Server::builder().args(args).start().await.unwrap()
}
