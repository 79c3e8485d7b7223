REVOKE CREATE ON SCHEMA public FROM PUBLIC;
GRANT USAGE ON SCHEMA public TO {viewer};
GRANT SELECT ON ALL TABLES IN SCHEMA public TO {viewer};
REVOKE SELECT ON exemptions, ledger FROM {viewer};
GRANT SELECT (id, at, rows_archived, body) ON ledger TO {viewer};
GRANT SELECT (table_id, label, run, until) ON exemptions TO {viewer};

GRANT {viewer} TO {operator}, {agent};
GRANT EXECUTE ON FUNCTION take_turn TO {operator}, {agent};
GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {operator}, {agent};
GRANT INSERT ON audit, run_pieces TO {operator}, {agent};
GRANT SELECT, INSERT, UPDATE ON runs, run_shards, hosts, ledger, replica_memories TO {operator}, {agent};
GRANT UPDATE (recent, usual_ms, next_at) ON jobs TO {operator}, {agent};
GRANT SELECT, INSERT, UPDATE, DELETE ON exemptions, volumes, pins TO {operator}, {agent};
GRANT DELETE ON holds TO {operator}, {agent};

GRANT INSERT ON holds TO {operator};

GRANT {operator} TO {admin};
GRANT INSERT, UPDATE, DELETE ON jobs, connections, shard_groups, channels, minimum_ages, hosts TO {admin};
GRANT UPDATE ON SEQUENCE runs_id_seq TO {admin};
GRANT INSERT, UPDATE, DELETE ON meta, outbox, channel_pace TO {admin}, {agent};

GRANT UPDATE (host, term, until) ON leader TO {agent};
GRANT UPDATE (turn, turn_until, error) ON releases TO {agent};
GRANT DELETE ON runs, run_pieces, tallies TO {agent};
