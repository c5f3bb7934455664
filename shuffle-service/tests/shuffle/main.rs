//! Writer, server and reader together, over a bus that can misbehave.

mod faults;
mod rig;
mod round_trips;
