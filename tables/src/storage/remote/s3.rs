//! Configures a client for S3 from the `AWS_` variables and the shared config files.
//!
//! The default chains of `aws-config` and `object_store` both end at the machine's metadata
//! service, so the source of credentials and the region are chosen here.

use std::io;
use std::sync::Arc;

use aws_config::profile::ProfileSet;
use aws_runtime::env_config::EnvConfigValue;
use batchctl_job::engine::ObjectUrl;
use object_store::ClientConfigKey;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};

use super::aws_credentials::{RefreshingCredentials, Source, error_chain, without_logs};
use super::environment::{is_true, options, require_instance_credentials, variable};
use super::http::{Connector, retries, wait};

/// A profile with any of these is meant to give credentials.
const CREDENTIAL_PROPERTIES: [&str; 7] = [
    "aws_access_key_id",
    "role_arn",
    "credential_process",
    "sso_session",
    "sso_start_url",
    "sso_account_id",
    "login_session",
];

pub(super) fn client(
    url: ObjectUrl,
    overrides: &[(ClientConfigKey, &str)],
) -> io::Result<AmazonS3> {
    let mut options = options::<Key>("AWS_");
    let profiles = load_profiles();
    let region = region(profiles.as_ref().ok());
    options.insert(Key::Region, region.clone());

    options.retain(|key, _| !matches!(key, Key::Endpoint | Key::S3Endpoint));
    if let Some(endpoint) = endpoint(profiles.as_ref().ok()) {
        if endpoint.starts_with("http://") {
            options.insert(Key::Client(ClientConfigKey::AllowHttp), "true".into());
        }
        options.insert(Key::Endpoint, endpoint);
    }

    let mut builder = AmazonS3Builder::new();
    let has_keys = [Key::AccessKeyId, Key::SecretAccessKey].map(|key| options.contains_key(&key));
    if has_keys[0] != has_keys[1] {
        return Err(io::Error::other(
            "only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set; set both, or neither",
        ));
    } else if !has_keys[0] && !is_true(options.get(&Key::SkipSignature)) {
        if let Some(source) = credential_source(profiles)? {
            builder =
                builder.with_credentials(Arc::new(RefreshingCredentials::new(source, region)));
        } else {
            let alternatives = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE";
            require_instance_credentials(url, alternatives)?;
            if let Some(service) = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
                options
                    .entry(Key::MetadataEndpoint)
                    .or_insert(service.trim_end_matches('/').into());
            }
        }
    }

    options.extend(overrides.iter().map(|(key, value)| (Key::Client(*key), value.to_string())));
    let builder = options.into_iter().fold(builder, |it, (key, value)| it.with_config(key, value));
    let builder = builder.with_bucket_name(url.bucket).with_retry(retries());
    Ok(builder.with_http_connector(Connector).build()?)
}

/// Reads the shared config and credentials files. A missing file counts as an empty one.
fn load_profiles() -> io::Result<ProfileSet> {
    let name = variable("AWS_PROFILE").unwrap_or_else(|| "default".into());
    wait(without_logs(async move {
        let (file_system, environment, files) = Default::default();
        let profiles =
            aws_config::profile::load(&file_system, &environment, &files, Some(name.into())).await;
        profiles.map_err(|error| io::Error::other(error_chain(&error)))
    }))
}

pub(super) fn default_region() -> String {
    region(load_profiles().ok().as_ref())
}

fn region(profiles: Option<&ProfileSet>) -> String {
    let region = variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"));
    region.unwrap_or_else(|| profiles.and_then(|it| it.get("region")).unwrap_or("us-east-1").into())
}

/// The server to use in place of Amazon's. `AWS_ENDPOINT` is not one of the AWS SDKs' variables, and
/// ranks between their variable for S3 and their variable for all services.
fn endpoint(profiles: Option<&ProfileSet>) -> Option<String> {
    let environment = Default::default();
    let load = |setting: EnvConfigValue<'static>| {
        setting.load(&environment, profiles).map(|(value, _)| value.into_owned())
    };
    let ignore = EnvConfigValue::new()
        .env("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")
        .profile("ignore_configured_endpoint_urls");
    if is_true(load(ignore).as_ref()) {
        return variable("AWS_ENDPOINT");
    }
    let configured =
        EnvConfigValue::new().env("AWS_ENDPOINT_URL").profile("endpoint_url").service_id("S3");
    variable("AWS_ENDPOINT_URL_S3")
        .or_else(|| variable("AWS_ENDPOINT"))
        .or_else(|| load(configured))
}

/// The first source that is configured, in the order of the AWS CLI and the Java SDK. One that is
/// configured wrongly is an error: going on to the next would run the job as someone else.
fn credential_source(profiles: io::Result<ProfileSet>) -> io::Result<Option<Source>> {
    if variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() {
        let missing = || io::Error::other("AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN too");
        return variable("AWS_ROLE_ARN").map(|_| Some(Source::WebIdentity)).ok_or_else(missing);
    }
    let profiles = profiles?;
    let name = profiles.selected_profile();
    if name != "default" && profiles.get_profile(name).is_none() {
        return Err(io::Error::other(format!(
            "AWS_PROFILE is {name}, but this node's AWS config and credentials files have no such profile"
        )));
    }
    if CREDENTIAL_PROPERTIES.iter().any(|property| profiles.get(property).is_some()) {
        return Ok(Some(Source::Profile(name.into())));
    }
    let container =
        ["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"];
    Ok(container.into_iter().find_map(variable).map(|_| Source::Container))
}
