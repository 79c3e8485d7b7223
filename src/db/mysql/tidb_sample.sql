CREATE TABLE {table} (
  id BIGINT NOT NULL /*T![auto_rand] AUTO_RANDOM(5) */, part INT NOT NULL, latin VARCHAR(4) CHARACTER SET latin1,
  PRIMARY KEY (id, part) /*T![clustered_index] CLUSTERED */
)

INSERT INTO {table} VALUES (1, 1, _latin1 X'E9'), (1, 2, 'a'), (2, 1, NULL)

SELECT id, part, QUOTE(HEX(latin)) FROM {table} ORDER BY id, part

ALTER TABLE {table} MODIFY latin VARCHAR(40) CHARACTER SET latin1; ALTER TABLE {table} MODIFY part BIGINT NOT NULL;
INSERT INTO {table} VALUES (3, 5000000000, REPEAT('b', 40))
