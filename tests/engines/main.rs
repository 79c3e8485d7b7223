//! Servers and proxies that speak MySQL's or PostgreSQL's protocol with a difference. Where none can be had, a real
//! MariaDB or PostgreSQL stands in, made to answer as that one's manual says.

#[path = "../moves/place.rs"]
pub mod place;
#[path = "../campaign/proxy.rs"]
pub mod proxy;
#[path = "../moves/scene.rs"]
pub mod scene;
#[path = "../support/mod.rs"]
pub mod support;

mod aurora_postgres;
mod citus;
mod old_certificates;
mod proxies_mariadb;
mod rewriter;
mod tidb_on_mariadb;
