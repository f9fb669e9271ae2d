//! Just enough of an HTTP client: one request on each connection, sent exactly as given.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::soon;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

impl Answer {
    pub fn is_replay(&self) -> bool {
        self.head.contains("idempotent-replayed: true")
    }
}

pub async fn serve(app: axum::Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

/// `what` is a method and a path. HTTP/1.0, so that no answer comes in chunks.
pub async fn send(to: SocketAddr, what: &str, headers: &[&str], body: &str) -> TcpStream {
    let headers: String = headers.iter().flat_map(|header| [header, "\r\n"]).collect();
    let request = format!(
        "{what} HTTP/1.0\r\nContent-Type: application/x-www-form-urlencoded\r\n\
         Content-Length: {}\r\n{headers}\r\n{body}",
        body.len()
    );
    let mut stream = TcpStream::connect(to).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

pub async fn answer(mut stream: TcpStream) -> Answer {
    let mut text = String::new();
    soon("an answer", stream.read_to_string(&mut text)).await.unwrap();
    let (head, body) = text.split_once("\r\n\r\n").expect("an answer");
    Answer { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.into() }
}

pub async fn request(to: SocketAddr, what: &str, headers: &[&str], body: &str) -> Answer {
    answer(send(to, what, headers, body).await).await
}
