//! A bucket's settings: from its URL, the environment and AWS's two files, in that order.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use rusty_s3::Credentials;

use crate::model::ServerAddress;
use crate::store::if_present;

/// With any of these, a profile's keys come from a program or a service.
const FETCHING_KEYS: [&str; 5] =
    ["role_arn", "sso_session", "sso_start_url", "web_identity_token_file", "credential_process"];

pub struct AwsSettings<'a> {
    address: &'a ServerAddress,
    profile_name: String,
    profile: HashMap<String, String>,
    credentials_file: PathBuf,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A line that is indented under `s3 =` gives a setting such as `s3.endpoint_url`.
fn section(text: &str, wanted: &str) -> HashMap<String, String> {
    let (mut is_wanted, mut group, mut settings) = (false, None::<(usize, String)>, HashMap::new());
    for line in text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        if let Some((name, _)) = line.trim().strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_wanted = name.split_whitespace().map(|word| word.trim_matches('"')).eq(wanted.split_whitespace());
            group = None;
        } else if is_wanted && let Some((key, value)) = line.split_once('=') {
            let indent = line.len() - line.trim_start().len();
            let (key, value) = (key.trim().to_lowercase(), value.trim().to_owned());
            match group.as_ref().filter(|(outer, _)| indent > *outer) {
                Some((_, name)) => drop(settings.insert(format!("{name}.{key}"), value)),
                None if value.is_empty() => group = Some((indent, key)),
                None => {
                    group = None;
                    settings.insert(key, value);
                }
            }
        }
    }
    settings
}

fn file(named_by: &str, usual: &str) -> Result<(PathBuf, String)> {
    let path =
        variable(named_by).map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(usual))).unwrap_or_default();
    let text = if_present(std::fs::read_to_string(&path)).with_context(|| format!("cannot read {}", path.display()))?;
    Ok((path, text.unwrap_or_default()))
}

impl<'a> AwsSettings<'a> {
    pub fn read(address: &'a ServerAddress) -> Result<Self> {
        let named = address.options.get("profile").cloned().or_else(|| variable("AWS_PROFILE"));
        let profile_name = named.unwrap_or_else(|| "default".to_owned());
        let (_, config) = file("AWS_CONFIG_FILE", ".aws/config")?;
        let (credentials_file, credentials) = file("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")?;
        let mut profile = if profile_name == "default" { section(&config, "default") } else { HashMap::new() };
        profile.extend(section(&config, &format!("profile {profile_name}")));
        profile.extend(section(&credentials, &profile_name));
        let services = profile.get("services").map(|name| section(&config, &format!("services {name}")));
        profile.extend(services.unwrap_or_default());
        Ok(Self { address, profile_name, profile, credentials_file })
    }

    fn first(&self, option: &str, variables: &[&str], keys: &[&str]) -> Option<String> {
        let in_profile = || keys.iter().find_map(|key| self.profile.get(*key).cloned());
        self.address
            .options
            .get(option)
            .cloned()
            .or_else(|| variables.iter().find_map(|name| variable(name)))
            .or_else(in_profile)
    }

    pub fn endpoint(&self) -> Option<String> {
        self.first("endpoint", &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"], &["s3.endpoint_url", "endpoint_url"])
    }

    pub fn region(&self) -> String {
        self.first("region", &["AWS_REGION", "AWS_DEFAULT_REGION"], &["region"])
            .unwrap_or_else(|| "us-east-1".to_owned())
    }

    pub fn has_bucket_in_host(&self) -> bool {
        self.first("style", &[], &["s3.addressing_style"]).is_some_and(|style| style == "virtual")
    }

    /// The file of the only authorities to trust.
    pub fn authorities(&self) -> Option<String> {
        self.first("", &["AWS_CA_BUNDLE"], &["ca_bundle"])
    }

    pub fn credentials(&self) -> Result<Credentials> {
        let Self { address, profile_name: name, .. } = self;
        if let Some(secret) = &address.password {
            return Ok(Credentials::new(&address.user, &secret.0));
        }
        let from = |setting: &dyn Fn(&str) -> Option<String>| {
            let key = setting("AWS_ACCESS_KEY_ID").filter(|key| address.user.is_empty() || *key == address.user)?;
            let token = setting("AWS_SESSION_TOKEN").unwrap_or_default();
            Some(Credentials::new_with_token(key, setting("AWS_SECRET_ACCESS_KEY")?, token))
        };
        if let Some(credentials) = from(&variable).filter(|_| !address.options.contains_key("profile")) {
            return Ok(credentials);
        }
        if let Some(key) = FETCHING_KEYS.iter().find(|key| self.profile.contains_key(**key)) {
            bail!(
                "the profile [{name}] has {key}, and stowdeck fetches no keys; name a profile that has its own, \
                 or set them from `aws configure export-credentials --format env`"
            );
        }
        from(&|key| self.profile.get(&key.to_lowercase()).cloned()).with_context(|| {
            format!(
                "there are no keys for the bucket {}; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or add the profile [{name}] to {}",
                address.host,
                self.credentials_file.display()
            )
        })
    }
}
