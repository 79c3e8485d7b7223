-- $now is the shown time, in milliseconds.
INSERT OR REPLACE INTO meta VALUES ('scheduler', '{"kind":"daemon","pid":4242,"user":"dba","since":"2096-03-01T00:00:00Z"}');

WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1000),
habits(name, one_in, seconds, moved) AS (
    VALUES ('partitions', 1, 2, NULL), ('im-message', 7, 500, 1700000), ('backup', 31, 200, NULL), ('订单归档', 144, 90, 80000)),
past AS (
    SELECT name, $now - n * 600000 - one_in * 60000 AS at, seconds * (700 + n * 37 % 600) AS took,
           moved * (700 + n * 53 % 600) / 1000 AS moved, (n + one_in) % 47 = 0 OR (n = 31 AND one_in = 31) AS failed
    FROM numbers JOIN habits ON n % one_in = 0)
INSERT INTO runs (job, title, origin, status, queued_at, started_at, ended_at, rows_moved, reason, reviewed)
SELECT name, name, 'schedule', iif(failed, 'failed', 'succeeded'), at, at, at + took, moved,
       iif(failed, iif(name = 'backup', 'exit code 1: no space left on device', 'Lock wait timeout exceeded'), NULL), 1
FROM past ORDER BY at, name;

INSERT INTO runs (id, job, title, origin, status, queued_at, started_at, rows_moved, usual_ms, admitted, reason, progress, steps)
VALUES
(2001, 'im-message', 'im-message', 'schedule', 'running', $now - 510000, $now - 510000, 1803000, 620000, 1, NULL,
 '{"fraction":0.64,"rows_per_second":3535,"seconds_left":287,"longest_lock_ms":48,
   "shards":{"total":4,"running":2,"succeeded":1,"failed":1},"threads":["source 7301","dest 912"],
   "rates":[2100,3400,3600,3550,3700,3450,900,0,2800,3600,3650,3500,3580,3620,3400,3535]}',
 '[{"kind":"archive","title":"archive im_message","status":"running","attempts":1,"rows_moved":1803000}]'),
(2002, 'backup', 'backup', 'manual', 'running', $now - 260000, $now - 260000, NULL, 200000, 1, NULL, '{}',
 '[{"kind":"shell","title":"shell backup","status":"running","attempts":1}]'),
(2003, '订单归档', '订单归档', 'manual', 'queued', $now - 9000, NULL, NULL, NULL, 0, 'waits for run 2001', '{}',
 '[{"kind":"archive","title":"archive 订单"}]');

INSERT INTO run_shards
SELECT 2001, 1, key, json_patch(json_object('step', 1, 'shard', '0' || key, 'server', 'db' || (key / 2) || ':3306'), value)
FROM json_each('[
    {"status":"succeeded","rows_moved":704000},
    {"status":"running","rows_moved":611000,"fraction":0.87},
    {"status":"running","rows_moved":488000,"fraction":0.69,"waiting":"replica lag is 14s, over 5s"},
    {"status":"failed","error":"there is no table chat.im_message_03 on db1:3306"}]');

UPDATE jobs SET
    next_at = $now - 30000 + 60000 *
        CASE name WHEN 'partitions' THEN 10 WHEN 'im-message' THEN 112 WHEN 'backup' THEN 220 WHEN '订单归档' THEN 730 END,
    usual_ms = (SELECT CAST(avg(ended_at - started_at) AS INTEGER) FROM runs WHERE job = name),
    recent = coalesce((SELECT group_concat(status, ' ' ORDER BY id) FROM (
        SELECT id, status FROM runs WHERE job = name AND ended_at IS NOT NULL ORDER BY id DESC LIMIT 20)), '');

UPDATE audit SET at = $now - 86400000 + id * 60000, who = 'dba';

INSERT INTO outbox (channel, topic, body, state, attempts, next_try, error) VALUES
('on-call', 'a', '{"event":"failed","subject":"partitions failed","detail":"Lock wait timeout","at":"2096-03-07T06:40:00Z"}',
 'sent', 1, $now, NULL),
('on-call', 'b', '{"event":"failed","subject":"backup failed","detail":"exit code 1","at":"2096-03-07T08:42:00Z"}',
 'pending', 3, $now, 'the service answered 503');
