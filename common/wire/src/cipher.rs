//! Encrypting what is stored: the CA key and secrets under the cluster key, and backups under a
//! passphrase.

use std::num::NonZeroU32;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::pbkdf2;
use serde::{Deserialize, Serialize};

use crate::token::random_bytes;

#[derive(Clone, Serialize, Deserialize)]
pub struct CipherKey([u8; 32]);

impl CipherKey {
    pub fn random() -> Self {
        Self(random_bytes())
    }

    /// Slow on purpose.
    pub fn from_passphrase(passphrase: &str, salt: &[u8]) -> Self {
        const ROUNDS: NonZeroU32 = NonZeroU32::new(600_000).unwrap();
        let mut key = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt, passphrase.as_bytes(), &mut key);
        Self(key)
    }

    fn cipher(&self) -> LessSafeKey {
        LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &self.0).expect("a 32-byte key"))
    }

    pub fn seal(&self, mut secret: Vec<u8>) -> Vec<u8> {
        let nonce = random_bytes::<NONCE_LEN>();
        self.cipher()
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::empty(),
                &mut secret,
            )
            .expect("secrets are far below the cipher's limit");
        [&nonce[..], &secret].concat()
    }

    /// `None` if it was sealed under another key, or has been altered.
    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_first_chunk()?;
        let (nonce, mut bytes) = (Nonce::assume_unique_for_key(*nonce), rest.to_vec());
        let size = self.cipher().open_in_place(nonce, Aad::empty(), &mut bytes).ok()?.len();
        bytes.truncate(size);
        Some(bytes)
    }
}
