//! The client of Iceberg's REST catalog protocol.
//!
//! - `address`: a catalog's URL, and the locator that stands for a table's path.
//! - `credentials`: what the environment gives for a catalog. `client`: requests and their replies.
//! - `table`: loading a table, and committing to it.

mod address;
mod client;
mod credentials;
mod table;

pub(crate) use self::address::Address;
pub(crate) use self::client::{Client, Method};
pub(crate) use self::table::RestTable;
