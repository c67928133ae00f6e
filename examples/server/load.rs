//! Clients for the server, each of which sends its next request when it has an answer.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufStream};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

const CLIENTS: usize = 64;
const TEXT: &str = "Which line of this server keeps the memory, and why?";
/// An impatient client hangs up after this time, while its request still waits for the model.
const PATIENCE: Duration = Duration::from_millis(5);

/// What the clients send.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(crate) server: SocketAddr,
    pub(crate) path: &'static str,
    pub(crate) requests: usize,
    /// One request in this many is impatient.
    pub(crate) impatient: Option<usize>,
}

impl Load {
    /// Gives the time that each answer took.
    pub(crate) async fn send(self) -> io::Result<Vec<Duration>> {
        let clients: JoinSet<_> = (0..CLIENTS).map(|client| self.send_share(client)).collect();
        Ok(clients.join_all().await.into_iter().collect::<io::Result<Vec<_>>>()?.concat())
    }

    async fn send_share(self, client: usize) -> io::Result<Vec<Duration>> {
        let connect = || async move { TcpStream::connect(self.server).await.map(BufStream::new) };
        let request = format!(
            "POST {} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{TEXT}",
            self.path,
            TEXT.len()
        );
        let (mut connection, mut times) = (connect().await?, Vec::new());
        for number in (client..self.requests).step_by(CLIENTS) {
            let start = Instant::now();
            connection.write_all(request.as_bytes()).await?;
            connection.flush().await?;
            if self.impatient.is_some_and(|period| number.is_multiple_of(period)) {
                tokio::time::sleep(PATIENCE).await;
                connection = connect().await?;
            } else {
                read_answer(&mut connection).await?;
                times.push(start.elapsed());
            }
        }
        Ok(times)
    }
}

async fn read_answer(connection: &mut BufStream<TcpStream>) -> io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && connection.read_line(&mut head).await? > 0 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    match length.filter(|_| head.starts_with("HTTP/1.1 200")) {
        Some(length) => connection.read_exact(&mut vec![0; length]).await.map(drop),
        None => Err(io::Error::other(format!("the server answered {head:?}"))),
    }
}
