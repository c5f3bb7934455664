//! The credentials of a catalog. Each process takes them from its own environment, and sends them
//! only to the URL that stands beside them there, since a job may name any URL.

use object_store::client::HttpRequest;

use super::Address;
use crate::Result;
use crate::storage::{AwsSigner, variable};

const PREFIX: &str = "BATCHCTL_CATALOG_";

pub(super) enum Credentials {
    None,
    Token(String),
    OAuth(OAuth),
    SigV4(AwsSigner),
}

/// OAuth's grant for a client's own credentials.
pub(super) struct OAuth {
    pub url: String,
    /// The body of the request for a token.
    pub form: String,
}

impl Credentials {
    pub(super) fn of(catalog: &Address) -> Result<Self> {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let is_for_catalog = |name: &String| {
            let url = variable(name).and_then(|it| Address::parse(&it).ok());
            let is_same_warehouse = |it: &Address| it.warehouse.is_none() || it == catalog;
            url.is_some_and(|it| it.base == catalog.base && is_same_warehouse(&it))
        };
        let names = names.filter(|it| it.starts_with(PREFIX) && it.ends_with("_URL"));
        let names = Vec::from_iter(names.filter(is_for_catalog));
        match &names[..] {
            [] => Ok(Self::None),
            [name] => Self::named(name.trim_end_matches("URL"), catalog),
            _ => Err(format!(
                "{} name the same catalog; keep one, or give each its ?warehouse=",
                names.join(" and ")
            )
            .into()),
        }
    }

    fn named(prefix: &str, catalog: &Address) -> Result<Self> {
        let get = |key: &str| variable(&format!("{prefix}{key}")).map(|it| it.trim().to_owned());
        Ok(match (get("TOKEN"), get("CREDENTIAL"), get("SIGV4_SERVICE")) {
            (None, None, None) => Self::None,
            (Some(token), None, None) => Self::Token(token),
            (None, Some(credential), None) => {
                let mut form = url::form_urlencoded::Serializer::new(String::new());
                form.append_pair("grant_type", "client_credentials");
                form.append_pair("scope", get("SCOPE").as_deref().unwrap_or("catalog"));
                match credential.split_once(':') {
                    Some((id, secret)) => {
                        form.extend_pairs([("client_id", id), ("client_secret", secret)])
                    }
                    None => form.append_pair("client_secret", &credential),
                };
                let url =
                    get("OAUTH_SERVER").unwrap_or_else(|| format!("{catalog}/v1/oauth/tokens"));
                Self::OAuth(OAuth { url, form: form.finish() })
            }
            (None, None, Some(service)) => {
                Self::SigV4(AwsSigner::new(&catalog.base, service, get("SIGV4_REGION"))?)
            }
            _ => {
                return Err(format!(
                    "set only one of {prefix}TOKEN, {prefix}CREDENTIAL and {prefix}SIGV4_SERVICE"
                )
                .into());
            }
        })
    }

    /// What to add to the error when the catalog wants credentials.
    pub(super) fn hint(&self) -> &'static str {
        match self {
            Self::None => {
                "; set BATCHCTL_CATALOG_<NAME>_URL to its URL, and beside it _TOKEN, _CREDENTIAL or _SIGV4_SERVICE, here and on every node"
            }
            _ => "",
        }
    }
}

pub(super) fn add_token(request: &mut HttpRequest, token: &str) -> Result<()> {
    let value = format!("Bearer {token}").parse();
    let value =
        value.map_err(|_| "the catalog's token has a character that HTTP does not allow")?;
    request.headers_mut().insert("authorization", value);
    Ok(())
}
