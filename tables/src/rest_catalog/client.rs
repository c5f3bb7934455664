//! Requests to one catalog, and their replies. All calls block.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::client::HttpRequest;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::address::{Address, escaped};
use super::credentials::{Credentials, OAuth, add_token};
use crate::Result;
use crate::storage::Http;

/// How often a request that changes nothing is tried.
const READ_TRIES: u32 = 4;
const PAUSE: Duration = Duration::from_millis(200);

const MAX_MESSAGE_CHARS: usize = 500;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Method<'a> {
    Get,
    Post(&'a Value),
    Delete,
}

pub(crate) struct Client {
    pub address: Address,
    http: Http,
    credentials: Credentials,
    /// The token from OAuth, and when to ask for the next.
    token: Mutex<Option<(String, Option<Instant>)>>,
    routes: OnceLock<Routes>,
}

/// What the catalog's configuration says of its URLs.
struct Routes {
    /// Empty, or with a slash behind.
    prefix: String,
    /// What stands between the levels of a namespace, as a URL has it.
    separator: String,
}

pub(crate) struct Reply<'a> {
    pub status: u16,
    body: Bytes,
    client: &'a Client,
}

impl Client {
    /// The process has one for each catalog, so that it asks for a token only once.
    pub(crate) fn of(address: &Address) -> Result<Arc<Self>> {
        static CLIENTS: LazyLock<Mutex<HashMap<Address, Arc<Client>>>> =
            LazyLock::new(Mutex::default);
        if let Some(client) = CLIENTS.lock().get(address) {
            return Ok(client.clone());
        }
        let client = Arc::new(Self {
            address: address.clone(),
            http: Http::new()?,
            credentials: Credentials::of(address)?,
            token: Mutex::default(),
            routes: OnceLock::new(),
        });
        // Only a catalog that answers is kept, so mistyped URLs do not pile up.
        client.routes()?;
        Ok(CLIENTS.lock().entry(address.clone()).or_insert(client).clone())
    }

    /// A namespace as one part of a URL.
    pub(crate) fn namespace(&self, namespace: &[String]) -> Result<String> {
        let parts = namespace.iter().map(|it| part(it)).collect::<Result<Vec<_>>>()?;
        Ok(parts.join(&self.routes()?.separator))
    }

    pub(crate) fn table_route(&self, namespace: &[String], name: &str) -> Result<String> {
        Ok(format!("namespaces/{}/tables/{}", self.namespace(namespace)?, part(name)?))
    }

    /// Only a `Get` is repeated. After an error, any other request may or may not have had effect.
    pub(crate) fn send(&self, method: Method, route: &str) -> Result<Reply<'_>> {
        self.send_to(method, &format!("{}/v1/{}{route}", self.address, self.routes()?.prefix))
    }

    /// The items under `key` in all the pages of a listing, or `None` if its namespace is missing.
    pub(crate) fn list<T: DeserializeOwned>(
        &self,
        route: &str,
        key: &str,
    ) -> Result<Option<Vec<T>>> {
        let (mut items, mut page) = (Vec::new(), String::new());
        let joint = if route.contains('?') { '&' } else { '?' };
        loop {
            let reply =
                self.send(Method::Get, &format!("{route}{joint}pageToken={}", escaped(&page)))?;
            let Some(mut listing) = reply.found::<HashMap<String, Value>>()? else {
                return Ok(None);
            };
            let listed: Option<Vec<T>> =
                serde_json::from_value(listing.remove(key).unwrap_or_default())?;
            items.extend(listed.into_iter().flatten());
            match listing.get("next-page-token").and_then(Value::as_str) {
                None | Some("") => return Ok(Some(items)),
                Some(next) if next == page => {
                    return Err(format!(
                        "the catalog {} repeats a page of its listing",
                        self.address
                    )
                    .into());
                }
                Some(next) => page = next.into(),
            }
        }
    }

    fn routes(&self) -> Result<&Routes> {
        #[derive(Deserialize)]
        struct Configuration {
            defaults: Option<HashMap<String, Value>>,
            overrides: Option<HashMap<String, Value>>,
        }
        if let Some(routes) = self.routes.get() {
            return Ok(routes);
        }
        let query = self.address.warehouse.iter().map(|it| format!("?warehouse={}", escaped(it)));
        let url = format!("{}/v1/config{}", self.address, String::from_iter(query));
        let Configuration { defaults, overrides } = self.send_to(Method::Get, &url)?.json()?;
        let get = |key| {
            [&overrides, &defaults].into_iter().flatten().find_map(|it| it.get(key)?.as_str())
        };
        let prefix = get("prefix").map(|it| it.trim_matches('/')).filter(|it| !it.is_empty());
        let routes = Routes {
            prefix: prefix.map(|it| format!("{it}/")).unwrap_or_default(),
            separator: get("namespace-separator").unwrap_or("%1F").into(),
        };
        Ok(self.routes.get_or_init(|| routes))
    }

    fn send_to(&self, method: Method, url: &str) -> Result<Reply<'_>> {
        let (mut tries, mut has_renewed) = (0, false);
        loop {
            tries += 1;
            let reply = self.execute(self.authorised(request(method, url)?)?);
            let may_repeat = matches!(method, Method::Get) && tries < READ_TRIES;
            match reply.as_ref().map(|it| it.status) {
                // The catalog has refused the token, so the request has had no effect.
                Ok(401 | 419) if !has_renewed && self.token.lock().take().is_some() => {
                    has_renewed = true
                }
                Ok(429 | 500..) | Err(_) if may_repeat => std::thread::sleep(PAUSE * tries),
                _ => return reply,
            }
        }
    }

    fn execute(&self, request: HttpRequest) -> Result<Reply<'_>> {
        let answer = self.http.send(request);
        let (status, body) =
            answer.map_err(|it| format!("no answer from the catalog {}: {it}", self.address))?;
        Ok(Reply { status, body, client: self })
    }

    fn authorised(&self, mut request: HttpRequest) -> Result<HttpRequest> {
        match &self.credentials {
            Credentials::None => {}
            Credentials::Token(token) => add_token(&mut request, token)?,
            Credentials::OAuth(grant) => add_token(&mut request, &self.token(grant)?)?,
            Credentials::SigV4(signer) => signer.sign(&mut request)?,
        }
        Ok(request)
    }

    fn token(&self, grant: &OAuth) -> Result<String> {
        #[derive(Deserialize)]
        struct Granted {
            access_token: String,
            expires_in: Option<u32>,
        }
        let mut token = self.token.lock();
        if let Some((token, _)) =
            token.as_ref().filter(|it| it.1.is_none_or(|end| Instant::now() < end))
        {
            return Ok(token.clone());
        }
        let reply = self.execute(post(
            &grant.url,
            "application/x-www-form-urlencoded",
            grant.form.clone(),
        )?)?;
        // The body may repeat the secret, so no message quotes it.
        let granted = serde_json::from_slice(&reply.body).ok().filter(|_| reply.status == 200);
        let Granted { access_token, expires_in } = granted.ok_or_else(|| {
            format!(
                "OAuth gave no token for the catalog {} (status {})",
                self.address, reply.status
            )
        })?;
        let renewal = expires_in.map(|it| Instant::now() + Duration::from_secs(it.into()) * 9 / 10);
        Ok(token.insert((access_token, renewal)).0.clone())
    }
}

/// HTTP clients would take a part of only dots for a step to another route, even when escaped.
fn part(name: &str) -> Result<String> {
    match name.trim_matches('.').is_empty() || name.contains('\u{1f}') {
        true => Err(format!("{name:?} cannot be a name in a catalog").into()),
        false => Ok(escaped(name).replace("%2E", ".")),
    }
}

fn request(method: Method, url: &str) -> Result<HttpRequest> {
    match method {
        Method::Get => bare("GET", url, String::new()),
        Method::Delete => bare("DELETE", url, String::new()),
        Method::Post(body) => post(url, "application/json", body.to_string()),
    }
}

fn post(url: &str, content_type: &str, body: String) -> Result<HttpRequest> {
    let mut request = bare("POST", url, body)?;
    request.headers_mut().insert("content-type", content_type.parse()?);
    Ok(request)
}

fn bare(method: &str, url: &str, body: String) -> Result<HttpRequest> {
    let mut request = HttpRequest::new(body.into());
    *request.method_mut() = method.parse()?;
    *request.uri_mut() = url::Url::parse(url)?.as_str().parse()?;
    Ok(request)
}

impl Reply<'_> {
    /// Fails unless the request has succeeded.
    pub(crate) fn check(&self) -> Result<()> {
        if (200..300).contains(&self.status) {
            return Ok(());
        }
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let message = body["error"]["message"].as_str().or(body["message"].as_str());
        let message = message.map(|it| format!(": {it:.MAX_MESSAGE_CHARS$}")).unwrap_or_default();
        let Client { address, credentials, .. } = self.client;
        let hint = if matches!(self.status, 401 | 403) { credentials.hint() } else { "" };
        Err(format!("the catalog {address} answered with status {}{message}{hint}", self.status)
            .into())
    }

    /// `false` if the request has failed with `status`.
    pub(crate) fn unless(&self, status: u16) -> Result<bool> {
        if self.status == status { Ok(false) } else { self.check().map(|()| true) }
    }

    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T> {
        self.check()?;
        let unreadable =
            |it| format!("cannot read the answer of the catalog {}: {it}", self.client.address);
        Ok(serde_json::from_slice(&self.body).map_err(unreadable)?)
    }

    /// `None` if the catalog has no such thing.
    pub(crate) fn found<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.unless(404)?.then(|| self.json()).transpose()
    }
}
