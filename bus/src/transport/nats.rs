use std::time::Duration;

use async_nats::{Client, ConnectOptions, ServerAddr, StatusCode};
use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use percent_encoding::percent_decode_str;

use super::{Delivery, Transport};
use crate::{BusError, Subject};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Larger messages are no faster, and the server advises against them.
const LARGEST_USEFUL_PAYLOAD: usize = 1 << 20;
const SMALLEST_USABLE_PAYLOAD: usize = 4 << 10;

/// One connection to a NATS server. It reconnects by itself.
pub struct NatsTransport {
    client: Client,
    max_payload: usize,
}

impl NatsTransport {
    /// Connects once. The connection's I/O runs on the calling runtime from then on.
    pub async fn connect(url: &str, name: &str) -> Result<Self, BusError> {
        // The client finds a user and a password in a URL, but does not send them.
        let address = url.parse::<ServerAddr>().map_err(|e| BusError::Connect(e.to_string()))?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let options = match (address.username().map(decoded), address.password().map(decoded)) {
            (Some(user), Some(password)) => ConnectOptions::with_user_and_password(user, password),
            (Some(token), None) => ConnectOptions::with_token(token),
            (None, _) => ConnectOptions::new(),
        };
        let options = options
            .name(name)
            // The default takes three minutes to notice a silent server.
            .ping_interval(Duration::from_secs(5))
            // Bounds what queues up here while the server is away.
            .client_capacity(256)
            .reconnect_delay_callback(|tries| {
                Duration::from_millis(50 * (tries.clamp(1, 11) - 1) as u64)
            });
        let client = tokio::time::timeout(CONNECT_TIMEOUT, options.connect(url))
            .await
            .map_err(|_| BusError::Connect(format!("no greeting within {CONNECT_TIMEOUT:?}")))?
            .map_err(|error| BusError::Connect(error.to_string()))?;
        let max_payload = client.max_payload().min(LARGEST_USEFUL_PAYLOAD);
        if max_payload < SMALLEST_USABLE_PAYLOAD {
            return Err(BusError::Connect(format!(
                "its max_payload is {max_payload} bytes; raise it to {SMALLEST_USABLE_PAYLOAD} or more"
            )));
        }
        Ok(Self { client, max_payload })
    }

    pub(crate) fn client(&self) -> &Client {
        &self.client
    }
}

#[async_trait]
impl Transport for NatsTransport {
    fn max_payload(&self) -> usize {
        self.max_payload
    }

    async fn publish(
        &self,
        subject: &Subject,
        reply: Option<&Subject>,
        payload: Bytes,
    ) -> Result<(), BusError> {
        let subject = subject.0.clone();
        match reply {
            Some(reply) => self.client.publish_with_reply(subject, reply.0.clone(), payload).await,
            None => self.client.publish(subject, payload).await,
        }
        .map_err(|error| BusError::Send(error.to_string()))
    }

    async fn subscribe(&self, subject: &Subject) -> Result<BoxStream<'static, Delivery>, BusError> {
        let subscriber = self.client.subscribe(subject.0.clone()).await;
        let deliveries =
            subscriber.map_err(|error| BusError::Send(error.to_string()))?.map(|message| {
                Delivery {
                    subject: Subject(message.subject.to_string()),
                    reply: message.reply.map(|reply| Subject(reply.to_string())),
                    payload: (message.status != Some(StatusCode::NO_RESPONDERS))
                        .then_some(message.payload),
                }
            });
        Ok(deliveries.boxed())
    }
}
