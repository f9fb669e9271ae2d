//! A proxy that puts Lua of its own before every script, so that a real server behaves in scripts as another would.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};

/// Gives its URL. It ends with the test's runtime. The server never knows a script by its digest, so each is sent in full.
pub async fn with_prelude(server: SocketAddr, prelude: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let (Ok((client, _)), Ok(server)) = (listener.accept().await, TcpStream::connect(server).await) {
            client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
            let ((requests, mut to_client), (mut replies, to_server)) = (client.into_split(), server.into_split());
            tokio::spawn(pass_requests_on(BufReader::new(requests), to_server, prelude));
            tokio::spawn(async move { tokio::io::copy(&mut replies, &mut to_client).await });
        }
    });
    url
}

async fn pass_requests_on(mut from: BufReader<OwnedReadHalf>, mut to: OwnedWriteHalf, prelude: &str) -> io::Result<()> {
    loop {
        let mut words = Vec::new();
        for _ in 0..read_length(&mut from).await? {
            let mut word = vec![0; read_length(&mut from).await?];
            from.read_exact(&mut word).await?;
            from.read_exact(&mut [0; 2]).await?;
            words.push(word);
        }
        if words[0] == b"EVAL" {
            words[1].splice(..0, prelude.bytes());
        }
        to.write_all(&redis::Cmd::new().arg(words).get_packed_command()).await?;
    }
}

async fn read_length(from: &mut BufReader<OwnedReadHalf>) -> io::Result<usize> {
    let mut line = String::new();
    from.read_line(&mut line).await?;
    line.get(1..).unwrap_or_default().trim().parse().map_err(io::Error::other)
}
