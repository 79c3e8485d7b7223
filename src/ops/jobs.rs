//! Creating, changing and removing jobs.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;

use super::channels::NO_CHANNEL;
use crate::import::read_text;
use crate::model::{
    Address, Decoder, Invalid, Job, JobEdit, Moment, Schedule, Step, Volume, check_name, invalid, invalid_key, is_url,
    job_file, not_valid, suggestion,
};
use crate::resolve;
use crate::store::{SaveJob, Store, StoredJob};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Applied {
    pub name: String,
    /// `created`, `updated` or `unchanged`.
    pub result: &'static str,
    pub changed: Vec<String>,
}

pub async fn get(store: &Store, name: &str) -> Result<StoredJob> {
    match store.job(name).await? {
        Some(stored) => Ok(stored),
        None => invalid!(
            "there is no job {name:?}{}",
            suggestion(name, store.job_summaries().await?.iter().map(|job| job.name.as_str()))
        ),
    }
}

/// The names of the jobs with a tag, of which there must be some.
pub async fn tagged(store: &Store, tag: &str) -> Result<Vec<String>> {
    let jobs = store.job_summaries().await?;
    let names: Vec<String> =
        jobs.iter().filter(|job| job.tags.iter().any(|own| own == tag)).map(|job| job.name.clone()).collect();
    if names.is_empty() {
        let hint = suggestion(tag, jobs.iter().flat_map(|job| &job.tags).map(String::as_str));
        invalid!("no job has the tag {tag:?}{hint}");
    }
    Ok(names)
}

/// Refuses a step whose connections, group or shards this home does not have.
pub(super) async fn check_connections(store: &Store, step: &Step) -> Result<()> {
    for name in step.connections().iter().filter(|name| !is_url(name)) {
        resolve::connection(store, name).await?;
    }
    if step.group().is_some() {
        resolve::shares(store, step).await?;
    }
    Ok(())
}

/// Whether the job would do something else on another host of the store at `store_url`.
pub(super) async fn is_for_one_host(store: &Store, job: &Job, store_url: &str) -> Result<bool> {
    Ok(job.schedule == Schedule::Reboot || resolve::is_local(store, job, store_url).await?)
}

/// The zone that a job must name where hosts in different zones share it.
pub(super) fn fixed_zone(job: &Job) -> Result<Option<String>> {
    if job.zone.is_some() || job.window.is_none() && matches!(job.schedule, Schedule::Manual | Schedule::Reboot) {
        return Ok(job.zone.clone());
    }
    let zone = job.time_zone();
    let is_utc = [0, 182]
        .iter()
        .all(|days| zone.to_offset((Moment::now() + Duration::from_secs(days * 86_400)).timestamp()).is_zero());
    match zone.iana_name().or(is_utc.then_some("UTC")) {
        Some(name) => Ok(Some(name.to_owned())),
        None => invalid_key!(
            "zone",
            "is needed in the job {}, since this host's has no name; write one such as Asia/Shanghai",
            job.name
        ),
    }
}

/// Fills in what would otherwise depend on the host. An edit keeps what was filled in before, on whichever host.
async fn fix_for_hosts(store: &Store, job: &mut Job) -> Result<()> {
    let Some(member) = &store.member else { return Ok(()) };
    let old = store.job(&job.name).await?.map(|stored| stored.job).unwrap_or_default();
    job.zone = job.zone.take().or(old.zone);
    job.zone = fixed_zone(job)?;
    if job.run_on.is_empty() && is_for_one_host(store, job, &member.url).await? {
        job.run_on = if old.run_on.is_empty() { vec![member.name.clone()] } else { old.run_on };
    }
    Ok(())
}

/// Checks a job against this home, and takes the passwords out of its URLs.
async fn prepare(store: &Store, job: &mut Job) -> Result<Vec<Address>> {
    job.validate()?;
    let mut with_password = Vec::new();
    for step in &mut job.steps {
        check_connections(store, step).await?;
        super::minimum_ages::check(store, step).await?;
        with_password.extend(step.strip_passwords()?);
    }
    for name in job.alert.iter().filter(|name| *name != NO_CHANNEL) {
        super::channels::get(store, name).await?;
    }
    fix_for_hosts(store, job).await?;
    Ok(with_password)
}

pub(super) fn save_passwords(store: &Store, addresses: &[Address]) -> Result<()> {
    let mut passwords =
        addresses.iter().filter_map(|address| Some((resolve::account_secret(address), address.password()?)));
    passwords.try_for_each(|(key, password)| store.home.save_secret(&key, password))
}

/// Also lets other hosts know that they need these.
async fn share_passwords(store: &Store, addresses: &[Address]) -> Result<()> {
    save_passwords(store, addresses)?;
    for note in addresses.iter().filter(|_| store.is_shared()).map(resolve::account_note).collect::<BTreeSet<_>>() {
        store.remember(&note, "").await?;
    }
    Ok(())
}

/// The keys whose values differ. Values stay out of the audit trail, since a command may hold a secret.
pub fn changed_keys(old: &Job, new: &Job) -> Vec<String> {
    let differing = |old: &serde_json::Value, new: &serde_json::Value| {
        let keys: BTreeSet<&String> =
            [old, new].into_iter().filter_map(|value| value.as_object()).flat_map(|fields| fields.keys()).collect();
        keys.into_iter().filter(|key| old[key.as_str()] != new[key.as_str()]).cloned().collect::<Vec<_>>()
    };
    let mut keys = differing(&json!(old), &json!(new));
    if old.steps.len() == new.steps.len() {
        keys.retain(|key| key != "step");
        for (number, (old, new)) in (1..).zip(old.steps.iter().zip(&new.steps)) {
            keys.extend(differing(&json!(old), &json!(new)).iter().map(|key| format!("step {number} {key}")));
        }
    }
    keys
}

/// Keeps the rules of a job that is about to change, where no run has recorded them, for its first run to be compared with.
async fn remember_rules(store: &Store, old: &Job) -> Result<()> {
    for archive in old.archives() {
        if store.volumes(&old.name, &archive.subject).await?.is_empty() {
            let volume = Volume { at: Moment::now(), rule: archive.step.clone(), ..Volume::default() };
            store.record_volume(&old.name, &archive.subject, &volume).await?;
        }
    }
    Ok(())
}

async fn save_all(store: &Store, saves: &[SaveJob]) -> Result<()> {
    for save in saves.iter().filter(|save| save.replaces.is_some()) {
        if let Some(old) = store.job(&save.job.name).await? {
            remember_rules(store, &old.job).await?;
        }
    }
    store.save_jobs(saves).await
}

/// What applying `job` does, what it would save, and the passwords that were in its URLs.
async fn compare(store: &Store, mut job: Job, origin: &str) -> Result<(Applied, Option<SaveJob>, Vec<Address>)> {
    let prepared = prepare(store, &mut job).await;
    let passwords = prepared.map_err(|error| error.context(format!("{origin}: job {:?}", job.name)))?;
    let old = store.job(&job.name).await?;
    let changed = old.as_ref().map(|old| changed_keys(&old.job, &job)).unwrap_or_default();
    let (result, action) = match &old {
        None => ("created", Some("create job")),
        Some(old) if old.job == job => ("unchanged", None),
        Some(_) => ("updated", Some("change job")),
    };
    let detail = [origin.to_owned()].into_iter().chain(changed.clone()).collect::<Vec<_>>().join(", ");
    let applied = Applied { name: job.name.clone(), result, changed };
    let save = action.map(|action| SaveJob { job, replaces: old.map(|old| old.revision), action, detail });
    Ok((applied, save, passwords))
}

/// What [`apply`] would do, or why it would refuse.
pub async fn preview(store: &Store, jobs: &[Job], origin: &str) -> Result<Vec<Applied>> {
    let mut applied = Vec::with_capacity(jobs.len());
    for job in jobs {
        applied.push(compare(store, job.clone(), origin).await?.0);
    }
    store.check_order(&Vec::from_iter(jobs)).await.with_context(|| origin.to_owned())?;
    Ok(applied)
}

/// Creates and updates all of `jobs`, or none. `origin` says where they came from.
pub async fn apply(store: &Store, mut jobs: Vec<Job>, origin: &str) -> Result<Vec<Applied>> {
    let (mut applied, mut saves, mut passwords) = (Vec::new(), Vec::new(), Vec::new());
    jobs.reverse();
    while let Some(job) = jobs.pop() {
        // Otherwise a large file's jobs would take their room twice.
        jobs.shrink_to(jobs.len().next_multiple_of(4096));
        let (result, save, addresses) = compare(store, job, origin).await?;
        applied.push(result);
        saves.extend(save);
        passwords.extend(addresses);
    }
    let order = store.check_order(&Vec::from_iter(saves.iter().map(|save| &save.job))).await;
    order.with_context(|| origin.to_owned())?;
    share_passwords(store, &passwords).await?;
    save_all(store, &saves).await?;
    Ok(applied)
}

/// A file's jobs, once the names that they use are known to exist.
pub async fn read_file(store: &Store, path: &Path) -> Result<Vec<Job>> {
    let file = path.display().to_string();
    let text = read_text(path, job_file::LARGEST_FILE_BYTES)?;
    let jobs = job_file::parse(&file, &text)?;
    let at = |keys: &[&str], name: &str| format!("{file}:{}", job_file::line_naming(&text, keys, name).unwrap_or(1));
    let steps = jobs.iter().flat_map(|job| &job.steps);
    for name in steps.clone().filter_map(Step::group).collect::<BTreeSet<_>>() {
        resolve::group(store, name).await.with_context(|| at(&["group"], name))?;
    }
    for name in &steps.flat_map(Step::connections).filter(|name| !is_url(name)).collect::<BTreeSet<_>>() {
        resolve::connection(store, name).await.with_context(|| at(&["source", "dest", "connection"], name))?;
    }
    for name in jobs.iter().flat_map(|job| &job.alert).filter(|name| *name != NO_CHANNEL).collect::<BTreeSet<_>>() {
        super::channels::get(store, name).await.with_context(|| at(&["alert"], name))?;
    }
    Ok(jobs)
}

pub async fn set_enabled(store: &Store, names: &[String], enabled: bool) -> Result<()> {
    let mut saves = Vec::new();
    for name in names.iter().collect::<BTreeSet<_>>() {
        let StoredJob { job, revision, .. } = get(store, name).await?;
        let action = if enabled { "enable job" } else { "disable job" };
        if job.enabled != enabled {
            saves.push(SaveJob {
                job: Job { enabled, ..job },
                replaces: Some(revision),
                action,
                detail: String::new(),
            });
        }
    }
    store.save_jobs(&saves).await
}

pub async fn rename(store: &Store, old: &str, new: &str) -> Result<()> {
    check_name("job", new).map_err(not_valid("name"))?;
    get(store, old).await?;
    store.rename_job(old, new).await
}

/// Saves new and edited jobs, all or none. Each comes with the revision that it replaces.
pub async fn save_together(store: &Store, jobs: Vec<(Job, Option<i64>)>) -> Result<()> {
    let (mut saves, mut passwords) = (Vec::new(), Vec::new());
    for (mut job, replaces) in jobs {
        passwords.extend(prepare(store, &mut job).await?);
        let old = store.job(&job.name).await?;
        if old.is_some() && replaces.is_none() {
            invalid_key!("name", "{:?} is taken by another job", job.name);
        }
        let detail = old.map(|old| changed_keys(&old.job, &job).join(", ")).unwrap_or_default();
        let action = if replaces.is_some() { "change job" } else { "create job" };
        saves.push(SaveJob { job, replaces, action, detail });
    }
    share_passwords(store, &passwords).await?;
    save_all(store, &saves).await
}

/// What `edit` would make of the jobs. It saves nothing.
pub async fn edited(store: &Store, jobs: &[Job], edit: &JobEdit) -> Result<Vec<Job>> {
    let (decoder, mut all) = (Decoder::default(), Vec::new());
    for job in jobs {
        let in_job = |fault: Invalid| Invalid { message: format!("{}: {}", job.name, fault.message), ..fault };
        let edited = edit.applied_to(job, &decoder).map_err(in_job)?;
        prepare(store, &mut edited.clone()).await.with_context(|| job.name.clone())?;
        all.push(edited);
    }
    store.check_order(&Vec::from_iter(&all)).await?;
    Ok(all)
}

pub async fn remove(store: &Store, names: &[String]) -> Result<()> {
    let slots = store.slots().await?;
    for name in names {
        get(store, name).await?;
        if let Some(slot) = slots.iter().find(|slot| slot.job.as_ref() == Some(name)) {
            anyhow::bail!("run {} of {name} is still {}; kill it first", slot.id, slot.status);
        }
        if let Some(follower) = store.followers(name).await?.iter().find(|job| !names.contains(&job.name)) {
            anyhow::bail!("the job {} runs after {name}; change or delete it first", follower.name);
        }
    }
    for name in names {
        store.remove_job(name).await?;
    }
    Ok(())
}

/// The named jobs, or all, as a file that applies back to the same jobs.
pub async fn export(store: &Store, names: &[String]) -> Result<String> {
    let mut jobs = if names.is_empty() { store.jobs().await? } else { Vec::new() };
    for name in names {
        jobs.push(get(store, name).await?);
    }
    Ok(job_file::render(&jobs.into_iter().map(|stored| stored.job).collect::<Vec<_>>())?)
}
