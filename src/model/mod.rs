//! Plain data and its validation. Nothing here does I/O.

pub mod address;
pub mod bucket;
pub mod channel;
pub mod connection;
pub mod crontab;
pub mod estimate;
pub mod files;
pub mod filter;
pub mod group;
pub mod hold;
pub mod inventory;
pub mod job;
pub mod job_file;
pub mod limits;
pub mod minimum_age;
pub mod moment;
pub mod period;
pub mod ranges;
pub mod run;
pub mod schedule;
pub mod settings;
pub mod space;
pub mod span;
pub mod stats;
pub mod step;
pub mod text;
pub mod volume;
pub mod window;

/// A bad command line or definition, as opposed to work that failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// For `map_err`: starts the message with the key at fault, so that a file or a form can point at it.
fn not_valid(key: &str) -> impl Fn(Invalid) -> Invalid {
    move |error| Invalid(format!("{key} is not valid: {error}"))
}

/// Returns early with an [`Invalid`] error.
macro_rules! invalid {
    ($($message:tt)*) => {
        return Err($crate::model::Invalid(format!($($message)*)).into())
    };
}
pub(crate) use invalid;

/// Stores a type as the text that its `Display` and `FromStr` agree on.
macro_rules! serde_as_text {
    ($name:ty) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// For `skip_serializing_if`, so that an export holds only what was chosen.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

const LONGEST_NAME: usize = 100;

/// Checks the name of a job, connection, channel or tag.
pub fn check_name(what: &str, name: &str) -> Result<(), Invalid> {
    if name.trim().is_empty() {
        invalid!("a {what} needs a name");
    }
    if name.chars().count() > LONGEST_NAME {
        invalid!("a {what}'s name has at most {LONGEST_NAME} characters");
    }
    if name.trim() != name || name.starts_with('-') || name.contains("://") {
        invalid!("a {what}'s name cannot start with '-', hold '://', or have spaces around it");
    }
    if name.chars().any(char::is_control) {
        invalid!("the {what} name {name:?} holds a control character");
    }
    Ok(())
}
