-- Times are milliseconds since the Unix epoch. Bodies are JSON.

CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO meta VALUES ('id', lower(hex(randomblob(12)))), ('settings', '{}');

CREATE TABLE connections (name TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE shard_groups (name TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE channels (name TEXT PRIMARY KEY, body TEXT NOT NULL);

CREATE TABLE jobs (
    name     TEXT PRIMARY KEY,
    revision INTEGER NOT NULL,
    next_at  INTEGER,
    -- These four repeat the body, so that a list need not parse it.
    enabled  INTEGER NOT NULL,
    schedule TEXT NOT NULL,
    tags     TEXT NOT NULL,
    summary  TEXT NOT NULL,
    usual_ms INTEGER,
    -- The latest results, oldest first, separated by spaces.
    recent   TEXT NOT NULL DEFAULT '',
    body     TEXT NOT NULL
);
CREATE INDEX jobs_due ON jobs (next_at) WHERE next_at IS NOT NULL;

CREATE TABLE runs (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    job           TEXT,
    title         TEXT NOT NULL,
    origin        TEXT NOT NULL,
    status        TEXT NOT NULL,
    scheduled_for INTEGER,
    queued_at     INTEGER NOT NULL,
    started_at    INTEGER,
    ended_at      INTEGER,
    rows_moved    INTEGER,
    rows_left     INTEGER,
    reason        TEXT,
    usual_ms      INTEGER,
    pid           INTEGER,
    -- It has a place in the queue's limits, and a process has been or is being started.
    admitted      INTEGER NOT NULL DEFAULT 0,
    launches      INTEGER NOT NULL DEFAULT 0,
    killed_by     TEXT,
    pause         INTEGER NOT NULL DEFAULT 0,
    -- The step, counted from 1, whose surprising volume was approved.
    approved_step INTEGER,
    approved_by   TEXT,
    -- The alert rules have seen its result.
    reviewed      INTEGER NOT NULL DEFAULT 0,
    bytes         INTEGER NOT NULL DEFAULT 0,
    servers       TEXT NOT NULL DEFAULT '[]',
    limits        TEXT NOT NULL DEFAULT '{}',
    progress      TEXT NOT NULL DEFAULT '{}',
    steps         TEXT NOT NULL DEFAULT '[]',
    definition    TEXT NOT NULL DEFAULT '{}'
);
CREATE UNIQUE INDEX runs_fire_once ON runs (job, scheduled_for) WHERE scheduled_for IS NOT NULL;
CREATE INDEX runs_of_job ON runs (job);
CREATE INDEX runs_by_status ON runs (status);
CREATE INDEX runs_by_time ON runs (queued_at);
CREATE INDEX runs_by_end ON runs (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX runs_live ON runs (job) WHERE ended_at IS NULL;
CREATE INDEX runs_to_review ON runs (ended_at) WHERE reviewed = 0 AND ended_at IS NOT NULL;
CREATE INDEX runs_with_files ON runs (id, bytes) WHERE bytes > 0;

-- A row for each shard, so that a report writes only those that changed.
CREATE TABLE run_shards (
    run   INTEGER NOT NULL,
    step  INTEGER NOT NULL,
    place INTEGER NOT NULL,
    body  TEXT NOT NULL,
    PRIMARY KEY (run, step, place)
) WITHOUT ROWID;

CREATE TRIGGER forget_shards AFTER DELETE ON runs BEGIN
    DELETE FROM run_shards WHERE run = old.id;
END;

-- Ended runs by the minute in which they ended, so that statistics never read the runs.
CREATE TABLE tallies (
    minute     INTEGER NOT NULL,
    status     TEXT NOT NULL,
    runs       INTEGER NOT NULL,
    rows_moved INTEGER NOT NULL,
    PRIMARY KEY (minute, status)
) WITHOUT ROWID;

CREATE TRIGGER tally_inserted AFTER INSERT ON runs WHEN new.ended_at IS NOT NULL BEGIN
    INSERT INTO tallies VALUES (new.ended_at / 60000, new.status, 1, coalesce(new.rows_moved, 0))
    ON CONFLICT DO UPDATE SET runs = runs + 1, rows_moved = rows_moved + excluded.rows_moved;
END;

CREATE TRIGGER tally_ended AFTER UPDATE OF ended_at ON runs WHEN old.ended_at IS NULL AND new.ended_at IS NOT NULL BEGIN
    INSERT INTO tallies VALUES (new.ended_at / 60000, new.status, 1, coalesce(new.rows_moved, 0))
    ON CONFLICT DO UPDATE SET runs = runs + 1, rows_moved = rows_moved + excluded.rows_moved;
END;

CREATE TABLE audit (
    id      INTEGER PRIMARY KEY,
    at      INTEGER NOT NULL,
    who     TEXT NOT NULL,
    action  TEXT NOT NULL,
    subject TEXT NOT NULL,
    detail  TEXT NOT NULL
);

CREATE TABLE outbox (
    id       INTEGER PRIMARY KEY,
    channel  TEXT NOT NULL,
    -- Alerts with one topic are repeats of each other.
    topic    TEXT NOT NULL,
    job      TEXT,
    body     TEXT NOT NULL,
    count    INTEGER NOT NULL DEFAULT 1,
    state    TEXT NOT NULL DEFAULT 'pending',
    attempts INTEGER NOT NULL DEFAULT 0,
    next_try INTEGER NOT NULL,
    sent_at  INTEGER,
    error    TEXT
);
CREATE INDEX outbox_pending ON outbox (next_try) WHERE state = 'pending';
CREATE INDEX outbox_topics ON outbox (channel, topic);

-- The earliest time at which a channel may be used again.
CREATE TABLE channel_pace (channel TEXT PRIMARY KEY, free_at INTEGER NOT NULL);

CREATE TABLE exemptions (
    table_id TEXT NOT NULL,
    key      BLOB NOT NULL,
    label    TEXT NOT NULL,
    run      INTEGER NOT NULL,
    until    INTEGER NOT NULL,
    PRIMARY KEY (table_id, key)
) WITHOUT ROWID;

CREATE TABLE holds (id INTEGER PRIMARY KEY AUTOINCREMENT, until INTEGER, body TEXT NOT NULL);

CREATE TABLE minimum_ages (name TEXT PRIMARY KEY, body TEXT NOT NULL);

-- The latest volumes of each job's archive steps. They outlive the runs, so that retention never disarms the guard.
CREATE TABLE volumes (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    job     TEXT NOT NULL,
    subject TEXT NOT NULL,
    run     INTEGER,
    body    TEXT NOT NULL,
    UNIQUE (job, subject, run)
);

CREATE TRIGGER forget_volumes AFTER DELETE ON jobs BEGIN
    DELETE FROM volumes WHERE job = old.name;
END;
