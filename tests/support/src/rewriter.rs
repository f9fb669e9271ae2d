//! A relay that edits what passes through it, to make a real server look like another.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};

/// Returns its URL. `edit` sees each piece of a request or a reply, and each connection is idle for
/// `delay` at first. It ends with the test's runtime.
pub async fn rewriter(server: SocketAddr, delay: Duration, edit: impl Fn(&mut [u8]) + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, edit) = (format!("redis://{}", listener.local_addr().unwrap()), Arc::new(edit));
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let edit = edit.clone();
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                let Ok(server) = TcpStream::connect(server).await else { return };
                let ((requests, to_client), (replies, to_server)) = (client.into_split(), server.into_split());
                tokio::join!(copy(requests, to_server, &*edit), copy(replies, to_client, &*edit));
            });
        }
    });
    url
}

async fn copy(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, edit: &(impl Fn(&mut [u8]) + Sync)) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut buffer).await {
        edit(&mut buffer[..count]);
        if to.write_all(&buffer[..count]).await.is_err() {
            return;
        }
    }
}

/// A relay that writes `new` over each place where `old` starts.
pub async fn overwriting(server: SocketAddr, old: &'static str, new: &'static str) -> String {
    rewriter(server, Duration::ZERO, move |bytes| {
        for start in 0..bytes.len().saturating_sub(new.len()) {
            if bytes[start..].starts_with(old.as_bytes()) {
                bytes[start..][..new.len()].copy_from_slice(new.as_bytes());
            }
        }
    })
    .await
}
