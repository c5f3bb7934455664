//! SKELETON

use batchctl_runtime::{ErrorClass, Failure};

pub(super) fn open(_: &std::path::Path) -> Result<std::sync::Arc<dyn super::Catalog>, Failure> {
    Err(ErrorClass::Invalid.because("not supported"))
}
