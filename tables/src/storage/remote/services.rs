//! Blocking requests to a service that is no object store, with the stores' transport and keys.

use std::io;

use batchctl_job::engine::{Cloud, ObjectUrl};
use bytes::Bytes;
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, ReqwestConnector};

use super::aws_credentials::error_chain;
use super::{s3, wait};

pub(crate) struct Http(HttpClient);

impl Http {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(ReqwestConnector::default().connect(&ClientOptions::new().with_allow_http(true))?))
    }

    /// The status and the body of the reply. It waits for at most 30 s.
    pub(crate) fn send(&self, request: HttpRequest) -> io::Result<(u16, Bytes)> {
        let client = self.0.clone();
        wait(async move {
            let failed = |error| io::Error::other(error_chain(&error));
            let (head, body) = client.execute(request).await.map_err(failed)?.into_parts();
            Ok((head.status.as_u16(), body.bytes().await.map_err(failed)?))
        })
    }
}

/// Signs requests with SigV4, as whoever this process is to S3.
pub(crate) struct AwsSigner {
    keys: AwsCredentialProvider,
    service: String,
    region: String,
}

impl AwsSigner {
    /// Messages speak of the service as `url`.
    pub(crate) fn new(url: &str, service: String, region: Option<String>) -> io::Result<Self> {
        let store =
            s3::client(ObjectUrl { cloud: Cloud::S3, root: url, bucket: "none", key: "" }, &[])?;
        let region = region.unwrap_or_else(s3::default_region);
        Ok(Self { keys: store.credentials().clone(), service, region })
    }

    pub(crate) fn sign(&self, request: &mut HttpRequest) -> io::Result<()> {
        let keys = self.keys.clone();
        let keys = wait(async move { Ok(keys.get_credential().await?) })?;
        Ok(AwsAuthorizer::new(&keys, &self.service, &self.region).try_authorize(request, None)?)
    }
}
