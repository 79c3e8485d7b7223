CREATE TABLE {table} (
  id bigint PRIMARY KEY, exact numeric, single real, twice double precision, bits bit varying(64), flag boolean,
  day date, moment timestamp, instant timestamptz, span interval, price money, words text, padded character(4),
  raw bytea, document json, parsed jsonb, token uuid, grid integer[], during tstzrange
)

INSERT INTO {table} VALUES
  (-9223372036854775808, -99999999999999999999999999999999999.999999999999999999999999999900, 1.2345678,
   0.1::float8 + 0.2::float8, B'', true, '4713-01-01 BC', '-infinity', '1883-11-18 12:00:00.000001-04:56:02',
   '-1 year 2 days -03:04:05.000006', 1234.56, E'''"\\N\t\r\n\\. ', 'a', decode('00ff5c27', 'hex'), '{"a": 1,  "a": 1.0}',
   '{"n": 9088544342.689999}', 'ffffffff-ffff-ffff-ffff-ffffffffffff', '[0:1][-1:0]={{1,NULL},{3,4}}',
   '[2023-11-05 05:30+00,2023-11-05 06:30+00)'),
  (0, 'NaN', '-0', 5e-324, B'1', false, 'infinity', '294276-12-31 23:59:59.999999', '0001-01-01 00:00+00 BC', '24 hours',
   0, '', '', decode(repeat('00ff', 100000), 'hex'), 'null', 'null', NULL, '{}', 'empty'),
  (9223372036854775807, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)

SELECT id, numeric_send(exact), float4send(single), float8send(twice), varbit_send(bits), boolsend(flag),
  date_send(day), timestamp_send(moment), timestamptz_send(instant), interval_send(span), cash_send(price),
  textsend(words), bpcharsend(padded), raw, json_send(document), jsonb_send(parsed), uuid_send(token),
  array_send(grid), range_send(during)
FROM {table} ORDER BY id
