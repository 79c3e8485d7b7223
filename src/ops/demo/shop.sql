PRAGMA journal_mode = WAL;
BEGIN;

CREATE TABLE chat_message (id INTEGER PRIMARY KEY, room_id INT NOT NULL, sender TEXT NOT NULL, body TEXT, create_time DATETIME NOT NULL);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 90000)
INSERT INTO chat_message
SELECT i, i * 7919 % 500, 'user' || (i * 31 % 9000), iif(i % 3, 'Is my parcel on its way? #', '请问我的订单发货了吗 #') || i,
       datetime('now', printf('-%d seconds', (90000 - i) * 300))
FROM n;
CREATE INDEX chat_message_time ON chat_message (create_time);

CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INT NOT NULL, status TEXT NOT NULL, total REAL, created_at DATETIME NOT NULL);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
INSERT INTO orders
SELECT i, i * 613 % 9000, iif(i % 40, 'delivered', 'disputed'), i * 37 % 20000 / 100.0, datetime('now', printf('-%d hours', 20000 - i))
FROM n;
CREATE INDEX orders_time ON orders (created_at);

CREATE TABLE order_item (order_id INT NOT NULL REFERENCES orders, line INT NOT NULL, sku TEXT, quantity INT, PRIMARY KEY (order_id, line));
INSERT INTO order_item
SELECT id, line, 'SKU-' || (id * line % 700), 1 + id % 3 FROM orders, (SELECT 1 AS line UNION SELECT 2 UNION SELECT 3) WHERE line <= 1 + id % 3;

CREATE TABLE login_session (token TEXT NOT NULL PRIMARY KEY, user_id INT NOT NULL, seen_at INT NOT NULL);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
INSERT INTO login_session SELECT hex(randomblob(12)), i % 9000, unixepoch() - i * 200 FROM n;
CREATE INDEX login_session_seen ON login_session (seen_at);

CREATE TABLE audit_log (id INTEGER PRIMARY KEY, actor TEXT, action TEXT, logged_at DATETIME NOT NULL);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 60000)
INSERT INTO audit_log SELECT i, 'user' || (i % 9000), iif(i % 5, 'view', 'update'), datetime('now', printf('-%d minutes', (60000 - i) * 10)) FROM n;
CREATE INDEX audit_log_time ON audit_log (logged_at);

CREATE TABLE page_view (id INTEGER PRIMARY KEY, path TEXT, viewed_at DATETIME NOT NULL);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000)
INSERT INTO page_view SELECT i, '/item/' || (i % 700), datetime('now', printf('-%d minutes', (30000 - i) * 10)) FROM n;

CREATE TABLE notification (id INTEGER PRIMARY KEY, deleted_at DATETIME, user_id INT NOT NULL, body TEXT, sent_at DATETIME NOT NULL);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 40000)
INSERT INTO notification SELECT i, NULL, i % 9000, 'Your parcel #' || i || ' has left', datetime('now', printf('-%d minutes', (40000 - i) * 15)) FROM n;
CREATE INDEX notification_sent ON notification (sent_at);

CREATE TABLE api_call (id INTEGER PRIMARY KEY, route TEXT, call_time INT NOT NULL);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 25000)
INSERT INTO api_call SELECT i, '/v2/stock/' || (i % 700), (unixepoch() - (25000 - i) * 700) * 1000 FROM n;
CREATE INDEX api_call_time ON api_call (call_time);

CREATE TABLE product (sku TEXT NOT NULL PRIMARY KEY, name TEXT, retired_on DATE);
INSERT INTO product SELECT DISTINCT sku, 'Article ' || substr(sku, 5), NULL FROM order_item;

COMMIT;
