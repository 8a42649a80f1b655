//! Serves `/metrics` and `/health`, one request on each connection.

use std::convert::Infallible;

use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpStream;

use super::metrics;
use super::state::SharedState;
use crate::runtime::control::Detail;

/// The limit for a request line with its headers, and for what is buffered for one client.
const MAX_HEAD_BYTES: usize = 16 << 10;

/// Answers one request. The caller limits how long that may take.
pub(super) async fn exchange(stream: TcpStream, state: SharedState) -> hyper::Result<()> {
    http1::Builder::new()
        .keep_alive(false)
        // A client such as `nc` closes its side once it has sent the request.
        .half_close(true)
        .title_case_headers(true)
        .header_read_timeout(None)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(
            TokioIo::new(stream),
            service_fn(|request| answer(request, &state)),
        )
        .await
}

async fn answer(
    request: Request<Incoming>,
    state: &SharedState,
) -> Result<Response<String>, Infallible> {
    let (status, body) = route(request.method(), request.uri().path(), state).await;
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(
        CONTENT_TYPE,
        HeaderValue::from_static(prometheus_text::CONTENT_TYPE),
    );
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
    Ok(response)
}

/// HEAD is treated as GET, and hyper leaves the body out.
async fn route(method: &Method, path: &str, state: &SharedState) -> (StatusCode, String) {
    if method != Method::GET && method != Method::HEAD {
        return (
            StatusCode::METHOD_NOT_ALLOWED,
            "only GET and HEAD are served\n".to_owned(),
        );
    }
    match path {
        "/metrics" => match scrape(state).await {
            Ok(page) => (StatusCode::OK, page),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error),
        },
        "/health" | "/healthz" => match state.borrow_mut().health() {
            Ok(health) => (StatusCode::OK, format!("{health}\n")),
            Err(fault) => (StatusCode::SERVICE_UNAVAILABLE, format!("{fault}\n")),
        },
        _ => (
            StatusCode::NOT_FOUND,
            "there are /metrics and /health\n".to_owned(),
        ),
    }
}

async fn scrape(state: &SharedState) -> Result<String, String> {
    let kernels = state.borrow().kernel_metrics;
    let detail = if kernels > 0 {
        Detail::All
    } else {
        Detail::None
    };
    let pending = state.borrow_mut().snapshot(detail, None);
    Ok(metrics::render(&pending.complete().await?, kernels))
}
