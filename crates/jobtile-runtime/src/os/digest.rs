//! Short names that are made from a content, or by chance.

use std::hash::{BuildHasher, RandomState};

use sha2::{Digest, Sha256};

/// The first 16 hexadecimal digits of the SHA-256 hash.
pub fn short_hash(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// 16 hexadecimal digits that no other call gives.
pub fn token() -> String {
    let moment = (std::time::SystemTime::now(), std::process::id());
    format!("{:016x}", RandomState::new().hash_one(moment))
}
