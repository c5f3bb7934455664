/// A share of the task's memory budget, released when dropped.
///
/// A refusal is never an error: the writer pushes sooner and the reader spills.
pub trait Reservation: Send + 'static {
    /// Asks to hold `bytes` in all. Shrinking always succeeds.
    fn try_resize(&mut self, bytes: usize) -> bool;
}
