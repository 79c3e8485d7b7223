CREATE TABLE {table} (id INTEGER PRIMARY KEY, whole INTEGER, fraction REAL, words TEXT, raw BLOB, anything)

INSERT INTO {table} VALUES
  (-9223372036854775808, 'not a number', 0.1 + 0.2, CAST(X'F09F9880E4B8AD275C220A0020' AS TEXT), X'00FF5C27', 1.0),
  (0, 0, 9e999, '', X'', '1'),
  (1, 9223372036854775807, 5e-324, CAST(X'FF' AS TEXT), zeroblob(200000), 1),
  (9223372036854775807, NULL, NULL, NULL, NULL, NULL)

SELECT id, quote(whole), quote(fraction), typeof(words) || hex(words), quote(raw), quote(anything) FROM {table} ORDER BY id
