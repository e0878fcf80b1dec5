//! Short names that are made from a content, or at random.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

/// The first 16 hexadecimal digits of the SHA-256 hash.
pub fn short_hash(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Returns 16 hexadecimal digits that no other call gives, on this host or another.
pub fn token() -> String {
    // `RandomState` takes its keys from the kernel, so hosts differ. A forked child inherits the keys, so the time
    // and the process id are hashed. `fastrand` gives neither guarantee.
    let moment = (SystemTime::now(), std::process::id());
    format!("{:016x}", RandomState::new().hash_one(moment))
}
