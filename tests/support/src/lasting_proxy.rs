//! A proxy that keeps its clients' connections open while its server restarts, as Envoy does. Like Envoy, it answers
//! with an error of its own for a server that is away, and passes on no subscription.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

type Connection = BufReader<TcpStream>;

/// Gives the proxy's address. It runs until the test's runtime ends.
pub async fn lasting_proxy(server: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(client, server));
        }
    });
    addr
}

async fn serve(client: TcpStream, server: SocketAddr) -> io::Result<()> {
    let (mut client, mut upstream) = (connection(client)?, None);
    loop {
        let request = read_value(&mut client).await?;
        let command = request.split(|&byte| byte == b'\n').nth(2).unwrap_or_default();
        let reply = if command.ends_with(b"SUBSCRIBE\r") {
            b"-unsupported command\r\n".into()
        } else {
            forward(&request, &mut upstream, server).await.unwrap_or_else(|_| b"-upstream failure\r\n".into())
        };
        client.write_all(&reply).await?;
    }
}

/// It connects if the last connection has been closed, so that a restart between two requests fails neither.
async fn forward(request: &[u8], kept: &mut Option<Connection>, server: SocketAddr) -> io::Result<Vec<u8>> {
    let is_open =
        |it: &Connection| it.get_ref().try_read(&mut [0]).is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
    let mut upstream = match kept.take().filter(is_open) {
        Some(upstream) => upstream,
        None => connection(TcpStream::connect(server).await?)?,
    };
    upstream.write_all(request).await?;
    let reply = read_value(&mut upstream).await?;
    *kept = Some(upstream);
    Ok(reply)
}

fn connection(stream: TcpStream) -> io::Result<Connection> {
    stream.set_nodelay(true)?;
    Ok(BufReader::new(stream))
}

/// The bytes of one value in RESP2.
async fn read_value(from: &mut Connection) -> io::Result<Vec<u8>> {
    let (mut value, mut lines_left) = (Vec::new(), 1);
    while lines_left > 0 {
        let start = value.len();
        from.read_until(b'\n', &mut value).await?;
        let line = value[start..].strip_suffix(b"\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        match (line[0], String::from_utf8_lossy(&line[1..]).parse::<usize>()) {
            (b'*', Ok(elements)) => lines_left += elements,
            (b'$', Ok(length)) => {
                let start = value.len();
                value.resize(start + length + 2, 0);
                from.read_exact(&mut value[start..]).await?;
            }
            _ => {}
        }
        lines_left -= 1;
    }
    Ok(value)
}
