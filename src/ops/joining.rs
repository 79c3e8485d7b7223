//! Making a home a host of a shared store.

use std::fs::{self, File};

use anyhow::{Result, bail};
use clap::Args;
use serde::Serialize;

use crate::model::{
    Address, Job, PasswordSource, Secret, Step, check_name, invalid, is_url, not_valid, refuse, some_of,
};
use crate::resolve::{self, STORE_SECRET};
use crate::store::{Belongings, Connect, Home, Membership, Newcomer, Purpose, Store, if_present, is_busy, try_lock};
use crate::{archive, scheduler};

#[derive(Clone, Args)]
pub struct Application {
    /// The store, as postgres://user@host:5432/database; an empty database becomes one
    pub url: String,
    /// This host's name among the others
    #[arg(long, value_name = "HOST")]
    pub name: String,
    /// A word by which a job's run_on can choose this host; may be repeated
    #[arg(long, value_name = "T", value_delimiter = ',')]
    pub tag: Vec<String>,
    /// Most runs at once on this host; by default max_runs, and 0 for a home that only looks and gives orders
    #[arg(long, value_name = "N")]
    pub slots: Option<u32>,
}

/// What joining would do.
#[derive(Debug, Default, Serialize)]
pub struct Preview {
    pub store: String,
    pub host: String,
    pub creates_store: bool,
    #[serde(flatten)]
    pub belongings: Belongings,
    /// The jobs that only this host will run.
    pub bound_jobs: Vec<String>,
    pub pinned_tables: Vec<String>,
}

pub struct Joining {
    pub preview: Preview,
    home: Home,
    address: Address,
    link: Connect,
    membership: Membership,
    /// The home's own store, while that is still to be moved in.
    own: Option<Store>,
    newcomer: Newcomer,
    _scheduler_lock: Option<File>,
}

impl Joining {
    /// Changes nothing.
    pub async fn prepare(home: Home, application: Application, typed: Option<Secret>) -> Result<Self> {
        let Application { url, name, tag, slots } = application;
        check_name("host", &name).map_err(not_valid("name"))?;
        tag.iter().try_for_each(|tag| check_name("tag", tag)).map_err(not_valid("tag"))?;
        let mut address = Address::parse(&url)?;
        if let (Address::Postgres(server), Some(_)) = (&mut address, &typed) {
            server.password = typed;
        }
        let (link, url) = (resolve::store_link(&home, address.clone(), &name)?, address.to_string());
        let (old, store_id) = (home.membership()?, Store::find_shared(&link, false).await?);
        match &old {
            Some(old) if store_id.as_ref() != Some(&old.store_id) => {
                refuse!("this home has joined another store, {}; give each store a home of its own", old.url)
            }
            Some(old) if old.name != name => invalid!("this home has joined as {}, and keeps that name", old.name),
            _ => {}
        }
        let is_moving = old.as_ref().is_none_or(|old| old.is_interrupted);
        let scheduler_lock = if is_moving { try_lock(&home.scheduler_lock())? } else { None };
        if is_moving && scheduler_lock.is_none() {
            refuse!("this home is scheduling; run `stowdeck daemon --stop`, and quit its consoles");
        }
        let has_own = old.is_none() || is_moving && home.store().exists();
        let mut own = if has_own { Some(Store::open(home.clone(), Purpose::Anything).await?) } else { None };
        let home_id = old
            .as_ref()
            .map(|old| old.home_id.clone())
            .or(own.as_ref().map(|own| own.id.to_string()))
            .unwrap_or_default();
        let preview =
            Preview { store: url.clone(), host: name.clone(), creates_store: store_id.is_none(), ..Preview::default() };
        let membership = Membership {
            url,
            store_id: store_id.unwrap_or_default(),
            name: name.clone(),
            home_id,
            is_interrupted: is_moving,
        };
        let shared = match preview.creates_store {
            true => None,
            false => Some(Store::open_shared(home.clone(), membership.clone(), link.clone(), Purpose::Anything).await?),
        };
        if let Some(shared) = &shared
            && shared.has_this_host().await?
        {
            if old.is_none() {
                refuse!("a copy of this home has joined that store; start this host from an empty home");
            }
            if let Some(moved) = own.take() {
                moved.close().await;
            }
        }
        let tags = Some(tag).filter(|tags| !tags.is_empty());
        let newcomer = Newcomer { name, tags, slots, jobs: Vec::new(), pins: Vec::new(), notes: Vec::new() };
        let mut joining = Self {
            preview,
            home,
            address,
            link,
            membership,
            own: own.clone(),
            newcomer,
            _scheduler_lock: scheduler_lock,
        };
        if let Some(own) = &own {
            joining.take_stock(own, shared.as_ref()).await?;
        }
        Ok(joining)
    }

    async fn take_stock(&mut self, own: &Store, shared: Option<&Store>) -> Result<()> {
        scheduler::sweep(own).await?;
        if let Some(slot) = own.slots().await?.first() {
            refuse!("run {} is still {}; wait for it, or kill it", slot.id, slot.status);
        }
        let Self { preview, newcomer, .. } = self;
        preview.belongings = own.belongings(shared).await?;
        let clashes = &preview.belongings.clashes;
        if !clashes.is_empty() {
            refuse!(
                "the store already has {}; rename or delete that here first",
                some_of(clashes.iter().map(String::as_str))
            );
        }
        newcomer.pins = archive::pins_of(&own.home)?;
        preview.pinned_tables = newcomer.pins.iter().map(|pin| pin.label.clone()).collect();
        // A journal names its run by number.
        if let Some(pin) = newcomer.pins.first().filter(|_| preview.belongings.run_offset > 0) {
            refuse!(
                "run {} has left unfinished work on {}; run it again so that it recovers, and then join",
                pin.run,
                pin.label
            );
        }
        for stored in own.jobs().await? {
            let mut job = stored.job;
            let has_command = job.steps.iter().any(|step| matches!(step, Step::Shell(_)));
            if job.run_on.is_empty() && (has_command || super::jobs::is_for_one_host(own, &job, &preview.store).await?)
            {
                job.run_on.push(newcomer.name.clone());
                preview.bound_jobs.push(job.name.clone());
            }
            job.zone = super::jobs::fixed_zone(&job)?;
            newcomer.notes.extend(saved_accounts(own, &job)?.into_iter().map(|note| (note, String::new())));
            newcomer.jobs.push(job);
        }
        if let Some(boot) = own.recall("boot").await?.filter(|_| !preview.belongings.counts.is_empty()) {
            newcomer.notes.push((format!("boot {}", newcomer.name), boot));
        }
        Ok(())
    }

    pub async fn carry_out(mut self) -> Result<Store> {
        let Some(store_id) = Store::find_shared(&self.link, true).await? else { bail!("the store was not created") };
        self.membership.store_id = store_id;
        let open = async |membership: &Membership| {
            Store::open_shared(self.home.clone(), membership.clone(), self.link.clone(), Purpose::Anything).await
        };
        let shared = open(&self.membership).await?;
        self.address.password().map_or(Ok(()), |password| self.home.save_secret(STORE_SECRET, password))?;
        if let Some(own) = &self.own {
            for connection in own.connections().await?.iter().filter(|one| one.password_from == PasswordSource::Saved) {
                let password = resolve::saved_password(own, connection)?;
                password.map_or(Ok(()), |password| resolve::save_password(&shared, connection, &password))?;
            }
        }
        if !shared.has_this_host().await? {
            if_present(fs::remove_file(self.home.root.join(scheduler::HEARTBEATS)))?;
        }
        // From here on nothing else opens the home's own store, so no job can fire from both.
        self.home.save_membership(&self.membership)?;
        let moving = self.own.as_ref().map(|own| (own, &self.preview.belongings));
        if !shared.is_read_only
            && let Err(error) = shared.take_in(&self.newcomer, moving).await
        {
            // Without an answer, the store may have taken it all in.
            if moving.is_some() && !is_busy(&error) {
                self.home.forget_membership()?;
            }
            return Err(error);
        }
        archive::share_memories(&shared).await?;
        if let Some(own) = &self.own {
            own.close().await;
        }
        shared.settle_in().await?;
        let membership = Membership { is_interrupted: false, ..self.membership.clone() };
        self.home.save_membership(&membership)?;
        shared.send_unsent_files().await?;
        open(&membership).await
    }
}

/// For each URL of the job whose password the home has, the note by which other hosts know that they need it.
fn saved_accounts(own: &Store, job: &Job) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for url in job.steps.iter().flat_map(Step::connections).filter(|target| is_url(target)) {
        let address = Address::parse(&url)?;
        notes.extend(own.home.secret(&resolve::account_secret(&address))?.map(|_| resolve::account_note(&address)));
    }
    Ok(notes)
}
