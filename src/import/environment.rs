//! Where a client program starts, which decides the files that it reads.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Default)]
pub struct Environment {
    pub folder: PathBuf,
    pub home: Option<PathBuf>,
    pub variables: BTreeMap<String, String>,
    /// Then a file that is closed to us may be open to the program.
    pub is_other_account: bool,
}

impl Environment {
    pub fn own() -> Self {
        let variables = std::env::vars_os();
        Self {
            folder: std::env::current_dir().unwrap_or_default(),
            home: std::env::home_dir(),
            variables: variables
                .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
                .collect(),
            is_other_account: false,
        }
    }

    /// Cron starts a line in `HOME`, with only the crontab's variables. `None` if that folder is not known here.
    pub fn under_cron(user: Option<&str>, variables: &BTreeMap<String, String>) -> Option<Self> {
        let account = user.map(account);
        let is_own = |(id, _): &(u32, PathBuf)| *id == rustix::process::geteuid().as_raw();
        let is_other_account = account.as_ref().is_some_and(|account| !account.as_ref().is_some_and(is_own));
        let home = match variables.get("HOME") {
            Some(home) => std::env::home_dir().unwrap_or_default().join(home),
            None if is_other_account => account??.1,
            None => std::env::home_dir()?,
        };
        Some(Self { folder: home.clone(), home: Some(home), variables: variables.clone(), is_other_account })
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn path(&self, named: impl AsRef<Path>) -> PathBuf {
        self.folder.join(named).components().collect()
    }

    pub fn in_home(&self, name: &str) -> Option<PathBuf> {
        self.home.as_ref().map(|home| home.join(name))
    }
}

/// A user's id and home folder.
pub(super) fn account(user: &str) -> Option<(u32, PathBuf)> {
    let name = CString::new(user).ok()?;
    let mut texts = vec![0; 16 << 10];
    let mut entry = std::mem::MaybeUninit::uninit();
    let mut found = std::ptr::null_mut();
    // SAFETY: the buffers outlive every read, and `found` is null unless the call has filled the entry.
    unsafe {
        libc::getpwnam_r(name.as_ptr(), entry.as_mut_ptr(), texts.as_mut_ptr(), texts.len(), &mut found);
        let entry = found.as_ref().filter(|entry| !entry.pw_dir.is_null())?;
        Some((entry.pw_uid, OsStr::from_bytes(CStr::from_ptr(entry.pw_dir).to_bytes()).into()))
    }
}
