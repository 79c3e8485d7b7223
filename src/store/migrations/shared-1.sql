-- The tables of 1.sql on PostgreSQL, and what only a shared store has. Times are milliseconds since the Unix epoch,
-- truths are 0 or 1, and bodies are JSON.

CREATE FUNCTION now_ms() RETURNS bigint LANGUAGE sql AS $$ SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint $$;

CREATE TABLE meta (key text PRIMARY KEY, value text NOT NULL);
INSERT INTO meta VALUES ('id', gen_random_uuid()), ('format', '1'), ('settings', '{}');

CREATE TABLE connections (name text COLLATE "C" PRIMARY KEY, body text NOT NULL);
CREATE TABLE shard_groups (name text COLLATE "C" PRIMARY KEY, body text NOT NULL);
CREATE TABLE channels (name text COLLATE "C" PRIMARY KEY, body text NOT NULL);
CREATE TABLE minimum_ages (name text COLLATE "C" PRIMARY KEY, body text NOT NULL);

CREATE TABLE jobs (
    name     text COLLATE "C" PRIMARY KEY,
    revision bigint NOT NULL,
    next_at  bigint,
    enabled  bigint NOT NULL,
    schedule text NOT NULL,
    tags     text NOT NULL,
    summary  text NOT NULL,
    usual_ms bigint,
    recent   text NOT NULL DEFAULT '',
    body     text NOT NULL
);
CREATE INDEX jobs_due ON jobs (next_at) WHERE next_at IS NOT NULL;
CREATE INDEX jobs_by_schedule ON jobs (schedule);
CREATE INDEX jobs_in_trouble ON jobs (name) WHERE recent NOT LIKE '%succeeded';

CREATE TABLE runs (
    id            bigserial PRIMARY KEY,
    job           text COLLATE "C",
    title         text NOT NULL,
    origin        text NOT NULL,
    status        text NOT NULL,
    scheduled_for bigint,
    queued_at     bigint NOT NULL,
    started_at    bigint,
    ended_at      bigint,
    rows_moved    bigint,
    rows_left     bigint,
    reason        text,
    usual_ms      bigint,
    pid           bigint,
    admitted      bigint NOT NULL DEFAULT 0,
    launches      bigint NOT NULL DEFAULT 0,
    killed_by     text,
    pause         bigint NOT NULL DEFAULT 0,
    approved_step bigint,
    approved_by   text,
    reviewed      bigint NOT NULL DEFAULT 0,
    bytes         bigint NOT NULL DEFAULT 0,
    servers       text NOT NULL DEFAULT '[]',
    limits        text NOT NULL DEFAULT '{}',
    progress      text NOT NULL DEFAULT '{}',
    steps         text NOT NULL DEFAULT '[]',
    definition    text NOT NULL DEFAULT '{}',
    -- Who queued it.
    login         text NOT NULL DEFAULT session_user,
    run_on        text NOT NULL DEFAULT '[]',
    -- The hosts that turned it down, each with when and why.
    declined      text NOT NULL DEFAULT '{}',
    host          text,
    -- Its host has taken the offer.
    pulled        bigint NOT NULL DEFAULT 0,
    -- The random token of the process that started it.
    claim         text,
    lease_until   bigint,
    -- It is lost, and its processes may still be alive.
    unsettled     bigint NOT NULL DEFAULT 0,
    -- Archive files know a run by its home, and by the number that it had there before the home joined.
    home_id       text,
    former_id     bigint
);
CREATE UNIQUE INDEX runs_fire_once ON runs (job, scheduled_for) WHERE scheduled_for IS NOT NULL;
CREATE INDEX runs_of_job ON runs (job, id);
CREATE INDEX runs_by_status ON runs (status, id);
CREATE INDEX runs_by_time ON runs (queued_at);
CREATE INDEX runs_by_end ON runs (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX runs_live ON runs (id) WHERE ended_at IS NULL OR unsettled = 1;
CREATE INDEX runs_to_review ON runs (ended_at) WHERE reviewed = 0 AND ended_at IS NOT NULL;
CREATE INDEX runs_with_files ON runs (id, bytes) WHERE bytes > 0;
CREATE INDEX runs_renumbered ON runs (home_id, former_id) WHERE former_id IS NOT NULL;

CREATE TABLE run_shards (
    run   bigint NOT NULL REFERENCES runs ON DELETE CASCADE,
    step  bigint NOT NULL,
    place bigint NOT NULL,
    body  text NOT NULL,
    PRIMARY KEY (run, step, place)
);

-- A run's files, each in pieces that follow one another from the byte `start`.
CREATE TABLE run_pieces (
    run   bigint NOT NULL REFERENCES runs ON DELETE CASCADE,
    name  text NOT NULL,
    start bigint NOT NULL,
    body  bytea NOT NULL,
    PRIMARY KEY (run, name, start)
);

CREATE TABLE tallies (
    minute     bigint NOT NULL,
    status     text NOT NULL,
    runs       bigint NOT NULL,
    rows_moved bigint NOT NULL,
    PRIMARY KEY (minute, status)
);

CREATE TABLE audit (
    id      bigserial PRIMARY KEY,
    at      bigint NOT NULL,
    who     text NOT NULL,
    action  text NOT NULL,
    subject text NOT NULL,
    detail  text NOT NULL
);

CREATE TABLE outbox (
    id       bigserial PRIMARY KEY,
    channel  text NOT NULL,
    topic    text NOT NULL,
    job      text,
    body     text NOT NULL,
    count    bigint NOT NULL DEFAULT 1,
    state    text NOT NULL DEFAULT 'pending',
    attempts bigint NOT NULL DEFAULT 0,
    next_try bigint NOT NULL,
    sent_at  bigint,
    error    text
);
CREATE INDEX outbox_pending ON outbox (next_try) WHERE state = 'pending';
CREATE INDEX outbox_topics ON outbox (channel, topic);

CREATE TABLE channel_pace (channel text PRIMARY KEY, free_at bigint NOT NULL);

CREATE TABLE exemptions (
    table_id text NOT NULL,
    key      bytea NOT NULL,
    label    text NOT NULL,
    run      bigint NOT NULL,
    until    bigint NOT NULL,
    PRIMARY KEY (table_id, key)
);

CREATE TABLE ledger (id text COLLATE "C" PRIMARY KEY, at bigint NOT NULL, rows_archived bigint NOT NULL, body text NOT NULL, key_range text NOT NULL);
CREATE INDEX ledger_by_time ON ledger (at);

CREATE TABLE holds (id bigserial PRIMARY KEY, until bigint, body text NOT NULL);

CREATE TABLE volumes (
    id      bigserial PRIMARY KEY,
    job     text COLLATE "C" NOT NULL REFERENCES jobs ON DELETE CASCADE,
    subject text NOT NULL,
    run     bigint,
    body    text NOT NULL,
    UNIQUE (job, subject, run)
);

CREATE TABLE hosts (
    name         text COLLATE "C" PRIMARY KEY,
    home_id      text NOT NULL UNIQUE,
    login        text NOT NULL DEFAULT session_user,
    tags         text NOT NULL,
    slots        bigint NOT NULL,
    draining     bigint NOT NULL DEFAULT 0,
    -- NULL once its agent has stopped in good order.
    agent_pid    bigint,
    heartbeat_at bigint,
    -- The home counts them too, so a lower count here shows that commits were lost.
    heartbeats   bigint NOT NULL DEFAULT 0,
    history      text,
    vitals       text NOT NULL DEFAULT '{}'
);

-- The tables whose journal in some home may have unfinished work.
CREATE TABLE pins (
    journal  text PRIMARY KEY,
    label    text NOT NULL,
    host     text NOT NULL,
    run      bigint NOT NULL,
    job      text,
    shard    text,
    since    bigint NOT NULL,
    -- 1: the next run on another host takes the table over. 2: one has tried, and the next on any host does.
    given_up bigint NOT NULL DEFAULT 0
);

-- The replicas that runs have met, by their primary.
CREATE TABLE replica_memories (name text PRIMARY KEY, body text NOT NULL);

CREATE TABLE releases (
    published_at bigint PRIMARY KEY,
    body         text NOT NULL,
    -- The host that is upgrading.
    turn         text,
    turn_until   bigint NOT NULL DEFAULT 0,
    -- Why the rollout has stopped.
    error        text
);
CREATE TABLE release_pieces (
    release bigint NOT NULL REFERENCES releases ON DELETE CASCADE,
    start   bigint NOT NULL,
    body    bytea NOT NULL,
    PRIMARY KEY (release, start)
);

-- Before the space, what changes when a standby is promoted or a backup is restored. After it, what any restart changes.
CREATE FUNCTION store_history() RETURNS text LANGUAGE sql AS $$
    SELECT system_identifier || ':' || left(pg_walfile_name(pg_current_wal_lsn()), 8) || ':'
        || 'public.runs'::regclass::oid || ' ' || extract(epoch FROM pg_postmaster_start_time())
    FROM pg_control_system()
$$;

-- One row. Its lock lets one transaction write at a time, as in SQLite.
CREATE TABLE leader (host text, term bigint NOT NULL, until bigint NOT NULL, history text NOT NULL, history_since bigint NOT NULL);
INSERT INTO leader VALUES (NULL, 0, 0, store_history(), 0);

-- Roles are known by what they are granted, so they may have any name.
CREATE FUNCTION is_admin() RETURNS boolean LANGUAGE sql STABLE AS $$ SELECT has_table_privilege(session_user, 'public.jobs', 'INSERT') $$;
CREATE FUNCTION is_operator() RETURNS boolean LANGUAGE sql STABLE AS $$ SELECT has_table_privilege(session_user, 'public.holds', 'INSERT') $$;
CREATE FUNCTION is_agent() RETURNS boolean LANGUAGE sql STABLE AS $$ SELECT has_column_privilege(session_user, 'public.leader', 'term', 'UPDATE') $$;

CREATE FUNCTION take_turn() RETURNS leader LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
DECLARE
    present leader;
BEGIN
    SELECT * INTO present FROM leader FOR UPDATE;
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    IF present.history <> store_history() THEN
        -- Numbers that were given out may have been lost, and homes still have those runs' files.
        IF split_part(present.history, ' ', 1) <> split_part(store_history(), ' ', 1) THEN
            PERFORM setval('runs_id_seq', nextval('runs_id_seq') + 100000);
        END IF;
        UPDATE leader SET history = store_history(), history_since = now_ms() RETURNING * INTO present;
    END IF;
    RETURN present;
END $$;
REVOKE ALL ON FUNCTION take_turn FROM PUBLIC;

-- A lost run that comes back is taken out again.
CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    UPDATE tallies SET runs = tallies.runs - 1, rows_moved = rows_moved - coalesce(old.rows_moved, 0)
    WHERE minute = old.ended_at / 60000 AND status = old.status;
    INSERT INTO tallies SELECT new.ended_at / 60000, new.status, 1, coalesce(new.rows_moved, 0)
    WHERE new.ended_at > now_ms() - 9 * 86400000
    ON CONFLICT (minute, status) DO UPDATE SET runs = tallies.runs + 1, rows_moved = tallies.rows_moved + excluded.rows_moved;
    RETURN NULL;
END $$;
CREATE TRIGGER tally AFTER INSERT OR UPDATE OF ended_at ON runs FOR EACH ROW EXECUTE FUNCTION tally();

CREATE FUNCTION place_run() RETURNS trigger LANGUAGE plpgsql SET search_path = public, pg_temp AS $$
BEGIN
    new.run_on := coalesce(replace(new.definition, '\u0000', '\u0001')::json ->> 'run_on', '[]');
    RETURN new;
END $$;
CREATE TRIGGER place BEFORE INSERT ON runs FOR EACH ROW WHEN (new.status = 'queued') EXECUTE FUNCTION place_run();

-- Agents execute what a queued run defines, so only an admin may define anything but a saved job.
CREATE FUNCTION guard_new_run() RETURNS trigger LANGUAGE plpgsql SET search_path = public, pg_temp AS $$
BEGIN
    new.login := session_user;
    new.limits := '{}';
    IF new.status = 'queued' THEN
        new.host := NULL;
    END IF;
    IF new.job IS NULL OR EXISTS (SELECT FROM jobs WHERE name = new.job AND CASE WHEN body = new.definition THEN true
                                  ELSE body::jsonb - 'window' = new.definition::jsonb - 'window' END) THEN
        RETURN new;
    ELSIF new.status = 'queued' THEN
        RAISE insufficient_privilege USING MESSAGE = 'only an admin may run anything but a job as it is saved';
    END IF;
    new.definition := '{}';
    RETURN new;
END $$;
CREATE TRIGGER guard_new BEFORE INSERT ON runs FOR EACH ROW WHEN (NOT is_admin()) EXECUTE FUNCTION guard_new_run();

CREATE FUNCTION guard_run() RETURNS trigger LANGUAGE plpgsql SET search_path = public, pg_temp AS $$
DECLARE
    requests CONSTANT text[] := '{killed_by, pause, limits, approved_step, approved_by}';
BEGIN
    IF (new.id, new.job, new.definition, new.login) IS DISTINCT FROM (old.id, old.job, old.definition, old.login)
        OR new.status = 'queued' AND old.status <> 'queued'
        OR new.limits::jsonb ->> 'throttle_query' IS DISTINCT FROM old.limits::jsonb ->> 'throttle_query' THEN
        RAISE insufficient_privilege USING MESSAGE = 'only an admin may change what a run executes';
    END IF;
    -- Any agent may come to lead. An operator runs its own ad-hoc work, makes requests, and ends what has no process.
    IF is_agent() OR old.job IS NULL AND old.login = session_user OR to_jsonb(new) - requests = to_jsonb(old) - requests
        OR (old.status = 'queued' OR old.lease_until < now_ms()) AND new.status IN ('killed', 'skipped', 'lost') THEN
        RETURN new;
    END IF;
    RAISE insufficient_privilege USING MESSAGE = 'only an agent may report on this run';
END $$;
CREATE TRIGGER guard BEFORE UPDATE ON runs FOR EACH ROW WHEN (NOT is_admin()) EXECUTE FUNCTION guard_run();

CREATE FUNCTION sign_audit() RETURNS trigger LANGUAGE plpgsql SET search_path = public, pg_temp AS $$
BEGIN
    new.who := session_user || ' (' || new.who || ')';
    new.id := nextval('audit_id_seq');
    new.at := CASE WHEN is_admin() THEN new.at ELSE now_ms() END;
    RETURN new;
END $$;
CREATE TRIGGER sign BEFORE INSERT ON audit FOR EACH ROW EXECUTE FUNCTION sign_audit();

ALTER TABLE meta ENABLE ROW LEVEL SECURITY;
CREATE POLICY read ON meta FOR SELECT USING (true);
CREATE POLICY write ON meta USING (
    is_admin() AND key NOT IN ('id', 'format') OR is_agent() AND key ~ '^(clock$|steady clock$|scheduler |boot |rebalance )');

ALTER TABLE hosts ENABLE ROW LEVEL SECURITY;
CREATE POLICY read ON hosts FOR SELECT USING (true);
CREATE POLICY write ON hosts USING (is_admin() OR login = session_user)
    WITH CHECK (is_admin() OR login = session_user AND (is_agent() OR agent_pid IS NULL));

-- Keys and left rows are production's data, which a move's output quotes too.
ALTER TABLE run_pieces ENABLE ROW LEVEL SECURITY;
CREATE POLICY read ON run_pieces USING (
    is_operator() OR is_agent() OR name = 'output.log' AND EXISTS (SELECT FROM runs WHERE id = run AND rows_moved IS NULL));
CREATE POLICY own ON run_pieces AS RESTRICTIVE FOR INSERT WITH CHECK (
    is_admin() OR name LIKE 'restored-%'
    OR EXISTS (SELECT FROM runs JOIN hosts ON hosts.name = runs.host WHERE id = run AND hosts.login = session_user));
