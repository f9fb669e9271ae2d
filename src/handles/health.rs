//! Whether a client can be granted locks now: see [`Client::health`].

use super::client::Client;
pub use crate::store::{Health, ServerHealth, State};

impl Client {
    /// Tries a write on every master, over the client's own connections, and leaves nothing behind. It ends within the
    /// [request timeout](crate::Builder::request_timeout), and cancelling it has no effect.
    ///
    /// A server that answers but refuses writes is down: one that is full, a replica, or short of replicas. So is a client
    /// that is shutting down.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let health = client.health().await;
    /// let (status, body) = (if health.is_up() { 200 } else { 503 }, health.to_string());
    /// # assert_eq!((status, &*body), (200, "ready\nmemory is ready"));
    /// # Ok(()) }
    /// ```
    pub async fn health(&self) -> Health {
        match self.engine().begin() {
            Ok(_work) => self.engine().store.health().await,
            Err(_) => Health::closed(),
        }
    }
}
