//! The daemon's event loop: ticks, the control socket and HTTP, on one thread.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::runtime::Runtime;
use tokio::task::{LocalSet, spawn_local};

use super::http;
use super::watcher::Watcher;
use crate::runtime::control::Response;
use crate::runtime::socket::control_path;

/// For a whole exchange, so that a silent client holds nothing for long.
const EXCHANGE_LIMIT: Duration = Duration::from_secs(15);
const MAX_REQUEST_BYTES: u64 = 1024;
const MAX_CLIENTS_PER_USER: usize = 16;
const MAX_HTTP_CLIENTS: usize = 64;
/// Between two accepts, which bounds what any flood of requests can cost the rings.
const ACCEPT_PAUSE: Duration = Duration::from_millis(5);

pub(super) type Shared = Rc<RefCell<Watcher>>;

pub(super) struct Server {
    watcher: Watcher,
    control: std::os::unix::net::UnixListener,
    http: Option<std::net::TcpListener>,
}

impl Server {
    pub(super) fn bind(watcher: Watcher, http: Option<std::net::TcpListener>) -> Result<Self> {
        let path = control_path(&watcher.claim.path);
        let bind = || {
            let control = std::os::unix::net::UnixListener::bind(&path)?;
            std::fs::set_permissions(&path, PermissionsExt::from_mode(0o666))?;
            control.set_nonblocking(true)?;
            std::io::Result::Ok(control)
        };
        let control = bind().with_context(|| format!("cannot listen on {}", path.display()))?;
        http.iter()
            .try_for_each(|http| http.set_nonblocking(true))?;
        Ok(Self {
            watcher,
            control,
            http,
        })
    }

    /// Runs until `stop` resolves, then writes the last rows.
    pub(super) fn serve(self, runtime: &Runtime, stop: impl Future<Output = ()>) -> Result<()> {
        let watcher = Rc::new(RefCell::new(self.watcher));
        let tasks = LocalSet::new();
        tasks.block_on(runtime, async {
            spawn_local(serve_control(
                UnixListener::from_std(self.control)?,
                watcher.clone(),
            ));
            if let Some(http) = self.http {
                spawn_local(serve_http(TcpListener::from_std(http)?, watcher.clone()));
            }
            let mut stop = std::pin::pin!(stop);
            loop {
                let pause = watcher.borrow_mut().tick();
                if tokio::time::timeout(pause, &mut stop).await.is_ok() {
                    return anyhow::Ok(());
                }
            }
        })?;
        drop(tasks);
        Rc::into_inner(watcher)
            .ok_or_else(|| anyhow!("a request outlived the event loop"))?
            .into_inner()
            .finish()
    }
}

async fn serve_control(listener: UnixListener, watcher: Shared) {
    // Each client holds a reference to its user's entry.
    let mut users = HashMap::<u32, Rc<()>>::new();
    loop {
        if let Ok((stream, _)) = listener.accept().await
            && let Ok(uid) = stream.peer_cred().map(|peer| peer.uid())
        {
            users.retain(|_, clients| Rc::strong_count(clients) > 1);
            let place = users.entry(uid).or_default().clone();
            if Rc::strong_count(&place) <= MAX_CLIENTS_PER_USER + 1 {
                spawn_exchange(place, exchange(stream, uid, watcher.clone()));
            }
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

async fn serve_http(listener: TcpListener, watcher: Shared) {
    let clients = Rc::new(());
    loop {
        if let Ok((stream, _)) = listener.accept().await
            && Rc::strong_count(&clients) <= MAX_HTTP_CLIENTS
        {
            spawn_exchange(clients.clone(), http::exchange(stream, watcher.clone()));
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

fn spawn_exchange(place: Rc<()>, exchange: impl Future<Output = std::io::Result<()>> + 'static) {
    spawn_local(async move {
        let _ = tokio::time::timeout(EXCHANGE_LIMIT, exchange).await;
        drop(place);
    });
}

async fn exchange(mut stream: UnixStream, uid: u32, watcher: Shared) -> std::io::Result<()> {
    let mut line = Vec::new();
    BufReader::new((&mut stream).take(MAX_REQUEST_BYTES))
        .read_until(b'\n', &mut line)
        .await?;
    let request = serde_json::from_slice(&line).map_err(|error| {
        format!("the daemon does not know this request ({error}); it may be older than the command")
    });
    let draft = request.and_then(|request| watcher.borrow_mut().answer(request, uid));
    let response: Response = match draft {
        Ok(draft) => draft.complete().await,
        Err(refusal) => Err(refusal),
    };
    stream.write_all(&serde_json::to_vec(&response)?).await
}
