//! `/metrics` and `/health`: one request on each connection.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::metrics;
use super::server::Shared;
use crate::runtime::control::Detail;

const MAX_HEAD_BYTES: u64 = 16 << 10;

pub(super) async fn exchange(mut stream: TcpStream, watcher: Shared) -> io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(MAX_HEAD_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    // Closing with headers unread would reset the connection under the answer.
    while lines
        .next_line()
        .await?
        .is_some_and(|header| !header.is_empty())
    {}

    let mut words = request.split(' ');
    let (method, path) = (
        words.next().unwrap_or_default(),
        words.next().and_then(|target| target.split('?').next()),
    );
    let (status, body) = match path {
        _ if !["GET", "HEAD"].contains(&method) => (
            "405 Method Not Allowed",
            "only GET and HEAD are served\n".to_owned(),
        ),
        Some("/metrics") => scrape(&watcher).await.map_or_else(
            |error| ("500 Internal Server Error", error),
            |text| ("200 OK", text),
        ),
        Some("/health" | "/healthz") => match watcher.borrow().health() {
            Ok(state) => ("200 OK", format!("{state}\n")),
            Err(fault) => ("503 Service Unavailable", format!("{fault}\n")),
        },
        _ => (
            "404 Not Found",
            "there are /metrics and /health\n".to_owned(),
        ),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n\
         X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream
        .write_all((head + if method == "HEAD" { "" } else { &body }).as_bytes())
        .await
}

async fn scrape(watcher: &Shared) -> Result<String, String> {
    let kernels = watcher.borrow().kernel_metrics;
    let draft = watcher.borrow_mut().draft(
        if kernels > 0 {
            Detail::All
        } else {
            Detail::None
        },
        None,
    );
    Ok(metrics::render(&draft.complete().await?, kernels))
}
