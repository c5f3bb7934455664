//! The bus, against a real nats-server.

mod ledger;
mod server;
mod transports;
