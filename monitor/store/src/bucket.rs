//! Reads and writes a store's copy in S3-compatible storage. Below its prefix, the copy has the
//! same layout as a store in a folder.

use std::error::Error;
use std::time::Duration;

use futures::StreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{ListResult, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;

const SCHEME: &str = "s3://";
/// The most requests that are under way at once.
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
    /// Whether `text` starts with `s3://`, and so names a bucket rather than a folder.
    pub fn is_named_by(text: &str) -> bool {
        text.get(..SCHEME.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(SCHEME))
    }

    /// Takes `s3://BUCKET/PREFIX`, and the endpoint and credentials from the `AWS_*` variables. It
    /// sends no request.
    pub fn open(url: &str) -> Result<Self, BucketError> {
        Self::configure(url).map_err(|cause| BucketError {
            action: "use",
            url: url.to_owned(),
            cause,
        })
    }

    fn configure(url: &str) -> Result<Self, String> {
        let (name, prefix) = split_url(url)
            .ok_or("expected s3://BUCKET/PREFIX; AWS_ENDPOINT_URL names the server")?;
        let prefix = Path::parse(prefix).map_err(|error| error.to_string())?;
        let client = client(name)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| error.to_string())?;
        Ok(Self {
            url: format!("{SCHEME}{name}/{prefix}")
                .trim_end_matches('/')
                .to_owned(),
            prefix,
            client,
            runtime,
        })
    }

    /// Its name, without a slash at the end.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The names of the folders in `folder`. An empty string stands for the prefix itself.
    pub fn folders(&self, folder: &str) -> Result<Vec<String>, BucketError> {
        Ok(self
            .list(folder)?
            .common_prefixes
            .iter()
            .filter_map(Path::filename)
            .map(str::to_owned)
            .collect())
    }

    /// The files in `folder`.
    pub(crate) fn objects(&self, folder: &str) -> Result<Vec<Object>, BucketError> {
        let mut objects = Vec::new();
        for found in self.list(folder)?.objects {
            if let Some(name) = found.location.filename() {
                objects.push(Object {
                    key: format!("{folder}/{name}"),
                    bytes: found.size,
                });
            }
        }
        Ok(objects)
    }

    /// An object appears whole or not at all, and sending it again changes nothing.
    pub(crate) fn put(&self, key: &str, bytes: Vec<u8>) -> Result<(), BucketError> {
        let sent = self
            .runtime
            .block_on(async { self.client.put(&self.path(key)?, bytes.into()).await });
        sent.map_err(|error| self.failure("write", key, &error))?;
        Ok(())
    }

    /// Calls `each` with the index and the last `most` bytes of each object, in order.
    pub(crate) fn read_ends<E: From<BucketError>>(
        &self,
        objects: &[Object],
        most: u64,
        mut each: impl FnMut(usize, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut answers = futures::stream::iter(objects)
            .map(|object| self.fetch_end(object, most))
            .buffered(AT_ONCE)
            .enumerate();
        self.runtime.block_on(async move {
            while let Some((index, answer)) = answers.next().await {
                let bytes =
                    answer.map_err(|error| self.failure("read", &objects[index].key, &error))?;
                each(index, &bytes)?;
            }
            Ok::<(), E>(())
        })
    }

    async fn fetch_end(&self, object: &Object, most: u64) -> object_store::Result<Vec<u8>> {
        let path = self.path(&object.key)?;
        let range = object.bytes.saturating_sub(most)..object.bytes;
        // A server refuses a request for an empty range.
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let bytes = self.client.get_range(&path, range).await?;
        Ok(Vec::from(bytes))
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

/// The bucket's name and the prefix, if the URL is well formed.
fn split_url(url: &str) -> Option<(&str, &str)> {
    if !Bucket::is_named_by(url) {
        return None;
    }
    let rest = &url[SCHEME.len()..];
    let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    (is_plain && !name.is_empty()).then_some((name, prefix))
}

/// Makes a client for the bucket from the `AWS_*` variables.
fn client(bucket_name: &str) -> Result<AmazonS3, String> {
    let retry = RetryConfig {
        max_retries: 3,
        retry_timeout: Duration::from_secs(20),
        ..RetryConfig::default()
    };
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket_name)
        .with_retry(retry);
    let endpoint = builder
        .get_config_value(&AmazonS3ConfigKey::S3Endpoint)
        .or_else(|| builder.get_config_value(&AmazonS3ConfigKey::Endpoint));
    if let Some(endpoint) = endpoint {
        // With a malformed endpoint, the client would panic on its first request.
        let Some(scheme) = endpoint_scheme(&endpoint) else {
            return Err(format!(
                "AWS_ENDPOINT_URL is {endpoint:?}, and not http://HOST or https://HOST"
            ));
        };
        builder = builder.with_allow_http(scheme == "http");
    }
    builder.build().map_err(|error| error.to_string())
}

/// `http` or `https`, if the endpoint is well formed.
fn endpoint_scheme(endpoint: &str) -> Option<&str> {
    let (scheme, rest) = endpoint.split_once("://")?;
    let is_plain = !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_graphic());
    (is_plain && matches!(scheme, "http" | "https")).then_some(scheme)
}

/// The text in the first XML element of this name.
fn xml_element<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let (_, after_tag) = text.split_once(&format!("<{name}>"))?;
    let (content, _) = after_tag.split_once('<')?;
    Some(content)
}

/// Turns a chain of errors into a cause and a remedy. The client's own messages nest several deep,
/// and hold the server's XML.
fn explain(chain: &[String]) -> String {
    let all = chain.join(" ");
    let innermost = chain.last().map_or("", String::as_str);
    let code = xml_element(&all, "Code");
    let cause = match (code, xml_element(&all, "Message")) {
        (Some(code), Some(message)) => format!("{code}: {message}"),
        _ => innermost.chars().take(300).collect(),
    };
    let remedy = match code {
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
