//! Sharing locks with other libraries, at the bare name.

mod redis_py;
mod redisson;

use redlatch::Client;
use test_support::assert_notices_release;

async fn unprefixed(url: &str) -> Client {
    Client::builder(url).prefix("").connect().await.unwrap()
}
