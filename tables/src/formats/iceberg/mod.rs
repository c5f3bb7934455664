//! Apache Iceberg.
