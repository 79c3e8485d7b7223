//! The same change to the keys of many jobs.

use toml::{Table, Value};

use super::{Decoder, Invalid, Job, Step, invalid_key, suggestion};

/// They say which job or which rows, so they are never alike in many.
const OWN_TO_EACH: [&str; 3] = ["name", "table", "dest_table"];

/// Each key's new value, or none to remove it.
#[derive(Debug, Clone, Default)]
pub struct JobEdit(pub Vec<(String, Option<Value>)>);

fn has_key(options: &clap::Command, key: &str) -> bool {
    options.get_arguments().any(|option| option.get_id() == key)
}

impl JobEdit {
    /// The keys of a job, then those of an archive step.
    pub fn options() -> Vec<clap::Arg> {
        let commands = [Job::options(), Step::options("archive")];
        let options = commands.iter().flat_map(clap::Command::get_arguments);
        options.filter(|option| !OWN_TO_EACH.contains(&option.get_id().as_str())).cloned().collect()
    }

    pub fn option(key: &str) -> Result<clap::Arg, Invalid> {
        let options = Self::options();
        match options.iter().find(|option| option.get_id() == key) {
            Some(option) => Ok(option.clone()),
            None if OWN_TO_EACH.contains(&key) => {
                invalid_key!(key, "is each job's own; use `job rename` or `job apply`")
            }
            None => {
                let hint = suggestion(key, options.iter().map(|option| option.get_id().as_str()));
                invalid_key!(key, "is not a key of a job or of an archive step{hint}")
            }
        }
    }

    /// A list as people type it. A comma inside brackets, as in `items(a,b)=orders(a,b)`, separates nothing.
    pub fn list(text: &str) -> Value {
        let mut depth = 0;
        let separates = |character: char| {
            depth += i32::from(character == '(') - i32::from(character == ')');
            matches!(character, ',' | '，') && depth == 0
        };
        Value::Array(text.split(separates).map(str::trim).filter(|item| !item.is_empty()).map(Value::from).collect())
    }

    /// The job's own values, then those of each archive step.
    fn tables(job: &Job) -> Vec<Table> {
        let mut own = Table::try_from(Job { steps: Vec::new(), ..job.clone() }).unwrap_or_default();
        own.remove("step");
        own.insert("enabled".to_owned(), job.enabled.into());
        let archives = job.steps.iter().filter(|step| step.as_archive().is_some());
        [own].into_iter().chain(archives.filter_map(|step| Table::try_from(step).ok())).collect()
    }

    /// The values on which all the jobs agree, and the keys on which they do not.
    pub fn common_values(jobs: &[Job]) -> (Table, Vec<String>) {
        let (tables, own) = (Vec::from_iter(jobs.iter().map(Self::tables)), Job::options());
        let (mut common, mut differing) = (Table::new(), Vec::new());
        for key in Self::options().iter().map(|option| option.get_id().to_string()) {
            let is_own = has_key(&own, &key);
            let holders = tables.iter().flat_map(|tables| if is_own { &tables[..1] } else { &tables[1..] });
            let mut values = holders.map(|table| table.get(&key));
            let first = values.next().flatten();
            match values.all(|value| value == first) {
                true => common.extend(first.map(|value| (key, value.clone()))),
                false => differing.push(key),
            }
        }
        (common, differing)
    }

    /// A step's key changes in every archive step.
    pub fn applied_to(&self, job: &Job, decoder: &Decoder) -> Result<Job, Invalid> {
        let mut tables = Self::tables(job);
        for (key, value) in &self.0 {
            let holders = if has_key(&decoder.job, key) { &mut tables[..1] } else { &mut tables[1..] };
            for table in holders {
                match value {
                    Some(value) => table.insert(key.clone(), value.clone()),
                    None => table.remove(key),
                };
            }
        }
        let mut edited = Job { steps: job.steps.clone(), ..decoder.policies(&tables[0])? };
        for (step, table) in edited.steps.iter_mut().filter(|step| step.as_archive().is_some()).zip(&tables[1..]) {
            *step = decoder.step(table)?;
        }
        Ok(edited)
    }
}
