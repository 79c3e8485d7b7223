//! A PostgreSQL that has Aurora's functions, and refuses those of the WAL.

use crate::scene::{DUE, Ends, Report, THREE_ROWS};
use crate::support::PrivateServer;
use crate::support::server::PASSWORD;

const AURORA: &str = "CREATE TABLE public.readers (server_id text, session_id text, replica_lag_in_msec float4);
    INSERT INTO public.readers VALUES ('writer', 'MASTER_SESSION_ID', NULL), ('reader', 'a-uuid', 60000);
    CREATE FUNCTION public.aurora_version() RETURNS text LANGUAGE sql AS $$ SELECT '15.4.0' $$;
    CREATE FUNCTION public.aurora_db_instance_identifier() RETURNS text LANGUAGE sql AS $$ SELECT 'reader' $$;
    CREATE FUNCTION public.aurora_replica_status() RETURNS SETOF public.readers LANGUAGE sql AS 'TABLE public.readers';
    REVOKE EXECUTE ON FUNCTION pg_current_wal_lsn, pg_current_wal_flush_lsn, pg_last_wal_replay_lsn, pg_last_wal_receive_lsn,
        pg_last_xact_replay_timestamp, pg_is_wal_replay_paused FROM PUBLIC";

#[test]
fn a_run_opens_and_waits_for_its_readers_and_an_unknown_lag_is_not_zero() {
    let writer = PrivateServer::start("postgres", &[], &[]);
    let mut scene = Ends(Some([writer.server; 2])).scene(THREE_ROWS);
    writer.server.execute(&format!(
        "{AURORA}; CREATE ROLE app LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data, pg_write_all_data;
         GRANT CREATE ON DATABASE postgres TO app"
    ));
    scene.urls = scene.urls.clone().map(|url| url.replace("dba:", "app:"));
    let mut run = scene.home.start(&scene.line("archive", DUE));
    scene.waits_for(&mut run, "reader");
    writer.server.execute("UPDATE readers SET replica_lag_in_msec = 20 WHERE server_id = 'reader'");
    run.finish().exits(0).moved(2);

    writer.server.execute("UPDATE readers SET replica_lag_in_msec = NULL");
    scene.archive("--where 1=1 --dry-run").exits(0).says("cannot measure");
    let reader = PrivateServer::start("standby", &[&writer.server.port.to_string()], &[]);
    let at_reader = scene.urls[0].replace(&format!(":{}/", writer.server.port), &format!(":{}/", reader.server.port));
    let mut run = scene.home.start(&scene.line("archive", &format!("--where 1=1 --watch-replica {at_reader}")));
    scene.waits_for(&mut run, "it reports none");
    writer.server.execute("UPDATE readers SET replica_lag_in_msec = 20");
    run.finish().exits(0).moved(1);
}
