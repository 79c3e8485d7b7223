//! Ports for servers that bind them later, in a process of their own.

use std::fs::File;
use std::net::TcpListener;
use std::path::PathBuf;

use super::wait_for;

/// Where `tests/run` keeps what the test programs share.
pub fn shared_folder() -> PathBuf {
    std::env::var_os("STOWDECK_TEST_SERVERS").expect("run the tests through tests/run").into()
}

/// A port that stays free while a server starts or restarts: it is below the range from which the kernel hands out
/// ports, and no two calls under one `tests/run` give the same.
pub fn reserve_port() -> u16 {
    wait_for("a free port", || {
        let port = fastrand::u16(20000..32000);
        File::create_new(shared_folder().join(format!("{port}.reserved"))).ok()?;
        TcpListener::bind(("127.0.0.1", port)).ok().map(|_| port)
    })
}
