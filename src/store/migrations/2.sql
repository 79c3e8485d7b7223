-- Retention never touches it. Two columns repeat the body, so that statistics need not parse it.
CREATE TABLE ledger (id TEXT PRIMARY KEY, at INTEGER NOT NULL, rows_archived INTEGER NOT NULL, body TEXT NOT NULL, key_range TEXT NOT NULL);
CREATE INDEX ledger_by_time ON ledger (at);

-- Finds the jobs that follow one whose run has ended.
CREATE INDEX jobs_by_schedule ON jobs (schedule);
CREATE INDEX jobs_in_trouble ON jobs (name) WHERE recent NOT LIKE '%succeeded';
