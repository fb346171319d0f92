//! `berth token` and `berth secret`.

use std::io::{IsTerminal, Read};
use std::time::Duration;

use anyhow::Result;
use berth_model::access::{MemberRole, Role};
use berth_model::api::{IssuedToken, JoinTokenRequest, SecretInfo, TokenInfo};
use berth_model::ids::Name;
use berth_model::limits::MAX_SECRET_BYTES;
use berth_model::units::parse_duration;
use clap::Subcommand;
use http::Method;

use crate::client::Client;
use crate::terminal::{print, table};

#[derive(Subcommand)]
pub enum Token {
    /// Print a token with which a new member can join.
    Join {
        /// scheduler, agent or gateway.
        #[arg(long)]
        role: MemberRole,
        /// How long it stays valid.
        #[arg(long, default_value = "1h", value_parser = parse_duration)]
        ttl: Duration,
        /// How many members may join with it.
        #[arg(long, default_value_t = 1)]
        uses: u32,
    },
    /// Print a new bearer token. It cannot be shown again.
    Create {
        name: Name,
        /// admin, deploy, read or infer.
        #[arg(long)]
        role: Role,
        /// Limit it to this project.
        #[arg(long)]
        project: Option<Name>,
    },
    /// List the bearer tokens.
    List,
    /// Make a bearer token stop working.
    Revoke { name: Name },
}

impl Token {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        match self {
            Self::Join { role, ttl, uses } => {
                let request = JoinTokenRequest { role, ttl_seconds: ttl.as_secs(), uses };
                print(
                    &client.send::<IssuedToken>(Method::POST, "join-tokens", &request).await?.token,
                );
            }
            Self::Create { name, role, project } => {
                let request = TokenInfo { name, role, project, created: None };
                print(&client.send::<IssuedToken>(Method::POST, "tokens", &request).await?.token);
            }
            Self::List => {
                let rows = client.get::<Vec<TokenInfo>>("tokens").await?.into_iter().map(|token| {
                    let project = token.project.map_or("(all)".into(), |name| name.to_string());
                    let created = token.created.unwrap_or_default().to_string();
                    [token.name.to_string(), token.role.as_str().into(), project, created]
                });
                print(&table(["TOKEN", "ROLE", "PROJECT", "CREATED"], rows));
            }
            Self::Revoke { name } => {
                client.change(Method::DELETE, &format!("tokens/{name}")).await?;
                print(&format!("{name}: revoked"));
            }
        }
        Ok(())
    }
}

#[derive(Subcommand)]
pub enum Secret {
    /// Store what is on standard input. Replicas that use an earlier value are replaced.
    Set { name: Name },
    /// List the project's secrets, without their values.
    List,
    /// Remove a secret that no deployment uses.
    Delete { name: Name },
}

impl Secret {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        match self {
            Self::Set { name } => {
                client
                    .call::<()>(Method::PUT, &format!("secrets/{name}"), read_secret()?.into())
                    .await?;
                print(&format!("{name}: set"));
            }
            Self::List => {
                let secrets = client.get::<Vec<SecretInfo>>("secrets").await?.into_iter();
                print(&table(
                    ["SECRET", "SET"],
                    secrets.map(|it| [it.name.to_string(), it.set.to_string()]),
                ));
            }
            Self::Delete { name } => {
                client.change(Method::DELETE, &format!("secrets/{name}")).await?;
                print(&format!("{name}: deleted"));
            }
        }
        Ok(())
    }
}

pub fn read_secret() -> Result<Vec<u8>> {
    if std::io::stdin().is_terminal() {
        return Ok(rpassword::prompt_password("Value: ")?.into());
    }
    let mut value = Vec::new();
    std::io::stdin().take(2 * MAX_SECRET_BYTES as u64).read_to_end(&mut value)?;
    Ok(as_typed(&value).into())
}

/// Without the byte-order mark and the final line end that `echo` and editors add.
pub fn as_typed(saved: &[u8]) -> &[u8] {
    let text = saved.strip_prefix("\u{feff}".as_bytes()).unwrap_or(saved);
    text.strip_suffix(b"\r\n").or(text.strip_suffix(b"\n")).unwrap_or(text)
}
