//! Accounts of what a process can run out of. They only count: whoever holds the memory or wants the
//! descriptor decides what to do when there is too little.

pub mod descriptors;
pub mod memory;
