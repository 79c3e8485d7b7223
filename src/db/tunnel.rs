//! One connection through an SSH host. The user's own `ssh` carries it on its standard input and output, so no port
//! is opened, and it ends when the connection does.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, Command};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{DbError, Failure};
use crate::model::{VIA, checked_option, clipped, one_line};

/// What a connection may take beyond its own deadline.
pub const LOGIN_TAKES: Duration = Duration::from_secs(10);
/// By default sshd begins to drop logins when ten are under way.
static LOGINS: Semaphore = Semaphore::const_new(6);

/// `place` is `HOST:PORT`, as the SSH host sees it.
fn ssh(via: &str, place: &str) -> Command {
    let mut command = Command::new("ssh");
    // No prompt may wait for a person, and a dead link must end.
    command.args(["-o", "BatchMode=yes", "-o", "ServerAliveInterval=15", "-W", place, "--"]);
    command.arg(if via.contains(':') { format!("ssh://{via}") } else { via.to_owned() });
    // Ctrl-C stops a run cleanly, for which it needs its connections.
    command.process_group(0);
    command
}

/// Both come from a note on a server, which others may have written.
pub async fn answers(via: &str, place: &str) -> bool {
    if checked_option(VIA, via).is_err() {
        return false;
    }
    let mut command = ssh(via, place);
    let ended = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).status();
    tokio::time::timeout(LOGIN_TAKES, ended).await.is_ok_and(|status| status.is_ok_and(|status| status.success()))
}

/// A tunnel that is being opened. Dropped, it ends its `ssh`.
pub struct Tunnel {
    via: String,
    ssh: Option<Child>,
    /// A file, since a master connection that outlives `ssh` would keep a pipe open.
    complaints: File,
    _turn: Option<SemaphorePermit<'static>>,
}

impl Tunnel {
    /// Carries what is written to the other end of `socket`.
    pub async fn over(socket: UnixStream, via: &str, place: &str) -> io::Result<Self> {
        let (turn, complaints) = (LOGINS.acquire().await.ok(), tempfile::tempfile()?);
        let mut command = ssh(via, place);
        command.stdin(OwnedFd::from(socket.try_clone()?)).stdout(OwnedFd::from(socket)).stderr(complaints.try_clone()?);
        let ssh = command.spawn().map_err(|error| io::Error::other(format!("cannot start ssh: {error}")))?;
        Ok(Self { via: via.to_owned(), ssh: Some(ssh), complaints, _turn: turn })
    }

    pub async fn open(via: &str, place: &str) -> io::Result<(Self, tokio::net::UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        Ok((Self::over(theirs, via, place).await?, tokio::net::UnixStream::from_std(ours)?))
    }

    /// Leaves `ssh` to the connection that has been opened, or else says why that failed.
    pub async fn conclude<T>(mut self, server_name: &str, opened: Result<T, DbError>) -> Result<T, DbError> {
        let Some(mut ssh) = self.ssh.take() else { return opened };
        let Err(error) = opened else {
            tokio::spawn(async move { ssh.wait().await });
            return opened;
        };
        let status = tokio::time::timeout(Duration::from_secs(1), ssh.wait()).await;
        self.ssh = Some(ssh);
        if !status.is_ok_and(|status| status.is_ok_and(|status| !status.success())) || error.failure != Failure::Lost {
            return Err(error);
        }
        let mut said = Vec::new();
        let _ = self.complaints.rewind().and_then(|()| self.complaints.read_to_end(&mut said));
        let said = String::from_utf8_lossy(&said);
        let last = Vec::from_iter(said.lines().rev().take(2)).into_iter().rev();
        let cause = one_line(&clipped(&Vec::from_iter(last.map(str::trim)).join(" "), 400));
        Err(DbError::new(Failure::Lost, format!("{server_name}: `ssh {}` failed: {cause}", self.via)))
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        let _ = self.ssh.as_mut().map(Child::start_kill);
    }
}
