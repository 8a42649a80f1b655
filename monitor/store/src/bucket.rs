//! A store's copy in S3-compatible storage. The layout below its prefix is that of a folder.

use std::error::Error;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{ListResult, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;

const SCHEME: &str = "s3://";
/// Requests that are under way at once.
const AT_ONCE: usize = 16;

/// Why a bucket cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {url}: {cause}")]
pub struct BucketError {
    action: &'static str,
    url: String,
    cause: String,
}

/// A prefix in a bucket. Its methods block.
#[derive(Debug)]
pub struct Bucket {
    url: String,
    prefix: Path,
    client: AmazonS3,
    runtime: Runtime,
}

/// A file in a bucket.
#[derive(Clone, Debug)]
pub(crate) struct Object {
    /// Its path below the prefix.
    pub(crate) key: String,
    pub(crate) bytes: u64,
}

impl Bucket {
    /// Whether `text` is meant as the name of one.
    pub fn is_named_by(text: &str) -> bool {
        text.get(..SCHEME.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(SCHEME))
    }

    /// Takes `s3://BUCKET/PREFIX`, and the endpoint and credentials from the `AWS_*` variables. It sends nothing yet.
    pub fn open(url: &str) -> Result<Self, BucketError> {
        let refuse = |cause: String| BucketError {
            action: "use",
            url: url.to_owned(),
            cause,
        };
        let rest = if Self::is_named_by(url) {
            &url[SCHEME.len()..]
        } else {
            ""
        };
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if name.is_empty()
            || !name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        {
            return Err(refuse(
                "expected s3://BUCKET/PREFIX; AWS_ENDPOINT_URL names the server".to_owned(),
            ));
        }
        let prefix = Path::parse(prefix).map_err(|error| refuse(error.to_string()))?;
        let retry = RetryConfig {
            max_retries: 3,
            retry_timeout: Duration::from_secs(20),
            ..RetryConfig::default()
        };
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(name)
            .with_retry(retry);
        let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
        if let Some(endpoint) = endpoints
            .iter()
            .find_map(|key| builder.get_config_value(key))
        {
            // The client would panic on its first request.
            let is_plain =
                |rest: &str| !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_graphic());
            match endpoint.split_once("://") {
                Some((scheme @ ("http" | "https"), rest)) if is_plain(rest) => {
                    builder = builder.with_allow_http(scheme == "http")
                }
                _ => {
                    return Err(refuse(format!(
                        "AWS_ENDPOINT_URL is {endpoint:?}, and not http://HOST or https://HOST"
                    )));
                }
            }
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        Ok(Self {
            url: format!("{SCHEME}{name}/{prefix}")
                .trim_end_matches('/')
                .to_owned(),
            client: builder.build().map_err(|error| refuse(error.to_string()))?,
            runtime: runtime.map_err(|error| refuse(error.to_string()))?,
            prefix,
        })
    }

    /// Its name, without a slash at the end.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The names of the folders in a folder, which is empty for the prefix itself.
    pub fn folders(&self, folder: &str) -> Result<Vec<String>, BucketError> {
        Ok(self
            .list(folder)?
            .common_prefixes
            .iter()
            .filter_map(Path::filename)
            .map(str::to_owned)
            .collect())
    }

    pub(crate) fn objects(&self, folder: &str) -> Result<Vec<Object>, BucketError> {
        let object = |found: &object_store::ObjectMeta| {
            Some(Object {
                key: format!("{folder}/{}", found.location.filename()?),
                bytes: found.size,
            })
        };
        Ok(self
            .list(folder)?
            .objects
            .iter()
            .filter_map(object)
            .collect())
    }

    /// An object appears whole or not at all, and sending it again changes nothing.
    pub(crate) fn put(&self, key: &str, bytes: Vec<u8>) -> Result<(), BucketError> {
        let sent = self
            .runtime
            .block_on(async { self.client.put(&self.path(key)?, bytes.into()).await });
        sent.map(drop)
            .map_err(|error| self.failure("write", key, &error))
    }

    /// Hands over the last `most` bytes of each object, in order.
    pub(crate) fn read_ends<E: From<BucketError>>(
        &self,
        objects: &[Object],
        most: u64,
        mut each: impl FnMut(usize, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let read = async |object: &Object| {
            let (range, path) = (
                object.bytes.saturating_sub(most)..object.bytes,
                self.path(&object.key)?,
            );
            Ok(if range.is_empty() {
                None
            } else {
                Some(self.client.get_range(&path, range).await?)
            })
        };
        let answers =
            futures::stream::iter(objects.iter().enumerate()).map(|(index, object)| async move {
                let bytes = read(object)
                    .await
                    .map_err(|error| self.failure("read", &object.key, &error))?;
                Ok::<_, E>((index, bytes.unwrap_or_default()))
            });
        self.runtime.block_on(
            answers
                .buffered(AT_ONCE)
                .try_for_each(|(index, bytes)| std::future::ready(each(index, &bytes))),
        )
    }

    /// The last `most` bytes of an object.
    pub(crate) fn read_end(&self, object: &Object, most: u64) -> Result<Vec<u8>, BucketError> {
        let mut end = Vec::new();
        self.read_ends(std::slice::from_ref(object), most, |_, bytes| {
            end.extend_from_slice(bytes);
            Ok::<_, BucketError>(())
        })?;
        Ok(end)
    }

    fn list(&self, folder: &str) -> Result<ListResult, BucketError> {
        let listed = self.runtime.block_on(async {
            self.client
                .list_with_delimiter(Some(&self.path(folder)?))
                .await
        });
        listed.map_err(|error| self.failure("list", folder, &error))
    }

    fn path(&self, key: &str) -> object_store::Result<Path> {
        Ok(self
            .prefix
            .parts()
            .chain(Path::parse(key)?.parts())
            .collect())
    }

    fn failure(&self, action: &'static str, key: &str, error: &object_store::Error) -> BucketError {
        let chain: Vec<_> =
            std::iter::successors(Some(error as &dyn Error), |error| (*error).source())
                .map(ToString::to_string)
                .collect();
        let url = format!("{}/{key}", self.url)
            .trim_end_matches('/')
            .to_owned();
        BucketError {
            action,
            url,
            cause: monitor_core::text::printable(&explain(&chain)).into_owned(),
        }
    }
}

/// The client's messages nest several deep, with the server's XML in them. This keeps what can be acted on.
fn explain(chain: &[String]) -> String {
    let (all, innermost) = (chain.join(" "), chain.last().map_or("", String::as_str));
    let element = |name: &str| Some(all.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let cause = match (element("Code"), element("Message")) {
        (Some(code), Some(message)) => format!("{code}: {message}"),
        _ => innermost.chars().take(300).collect(),
    };
    let remedy = match element("Code") {
        _ if all.contains("/latest/api/token") => {
            "no credentials are set and no instance role answers; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        }
        Some("NoSuchBucket") => "make the bucket first",
        Some("AccessDenied" | "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken") => {
            "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the bucket's policy"
        }
        _ => "check AWS_ENDPOINT_URL, AWS_REGION and the server",
    };
    format!("{}; {remedy}", cause.trim_end_matches('.'))
}
