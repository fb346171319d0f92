//! Getting an identity: from the data directory, or by joining.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_model::ids::Address;
use berth_model::routes::Directory;

use crate::disk::Record;
use crate::identity::{Identity, Keys};
use crate::protocol::{Answer, Applicant, Hello, JoinRequest, Purpose};
use crate::quic::{self, Dialer};
use crate::token::JoinTicket;

/// The token is not even read once `dir` has an identity, so a restart needs no new one.
pub async fn load_or_join(
    dir: &Path,
    token: Option<&str>,
    applicant: Applicant,
) -> Result<Identity> {
    if let Some(identity) = Identity::load_as(applicant.role, dir)? {
        let name = &identity.membership.name;
        ensure!(
            !applicant.name_was_chosen || *name == applicant.name,
            "this {} joined as {name} and cannot be renamed; use --name {name}",
            applicant.role
        );
        return Ok(identity);
    }
    let role = applicant.role;
    let ticket: JoinTicket = token
        .with_context(|| {
            format!("this {role} has not joined a cluster; pass --join with a token from `berth token join --role {role}`")
        })?
        .parse()?;
    // Saved first, so that a join which is interrupted resumes as the same member.
    let keys = Keys::load(dir)?.map_or_else(Keys::generate, Ok)?;
    keys.save(dir)?;
    let request = JoinRequest { secret: ticket.secret, keys: keys.public()?, applicant };
    let hello = Hello { epoch: 0, purpose: Purpose::Join(request) };
    let answer = ask(&Dialer::new(&ticket.ca, None)?, &ticket.schedulers, &hello).await;
    let Answer::Joined(membership, directory) = answer.context("cannot join")? else {
        bail!("cannot join: the scheduler gave an unexpected answer");
    };
    directory.save(dir)?;
    let identity = Identity { membership: *membership, keys };
    identity.save(dir)?;
    std::fs::remove_file(dir.join(Keys::FILE))?;
    tracing::info!("joined the cluster as {role} {}", identity.membership.name);
    Ok(identity)
}

pub fn saved_directory(dir: &Path) -> Result<Directory> {
    Directory::load(dir)?
        .with_context(|| format!("{} is missing", dir.join(Directory::FILE).display()))
}

/// Tries the schedulers in turn until one decides. Hosts often boot before their schedulers do.
async fn ask(dialer: &Dialer, schedulers: &[Address], hello: &Hello) -> Result<Answer> {
    for scheduler in schedulers.iter().cycle() {
        let trouble =
            match async { quic::greet(dialer.connect(scheduler).await?, hello).await }.await {
                Ok((_, Answer::Refused(why))) => bail!(why),
                Ok((_, Answer::Unavailable(why))) => why,
                Ok((_, answer)) => return Ok(answer),
                Err(error) => format!("{error:#}"),
            };
        tracing::warn!("the scheduler at {scheduler}: {trouble}; trying again");
        tokio::time::sleep(Duration::from_millis(fastrand::u64(250..750))).await;
    }
    bail!("no scheduler is known")
}
