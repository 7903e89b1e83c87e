"""A PostgreSQL table with every common column type, and a workload that changes it in every way."""

import random

# Name, type, then values as SQL. Row n takes each column's nth value, or NULL.
COLUMNS = [
    ("c_smallint", "smallint", "1", "-32768", "32767"),
    ("c_integer", "integer", "2", "-2147483648", "2147483647"),
    ("c_bigint", "bigint", "3", "-9223372036854775808", "9223372036854775807"),
    ("c_real", "real", "1.5", "-1.1", "'NaN'", "'Infinity'"),
    ("c_double", "double precision", "0.1", "-1.7976931348623157e308", "'-Infinity'", "'NaN'", "5e-324"),
    ("c_boolean", "boolean", "true", "false"),
    ("c_decimal", "numeric(12,2)", "19.90", "-19.99", "1.28", "-0.01", "9999999999.99"),
    ("c_decimal_38", "numeric(38,10)", "1e-10", "-9999999999999999999999999999.9999999999", "0"),
    ("c_decimal_50", "numeric(50,5)", "1.5", "-123456789012345678901234567890123456789012345.12345"),
    ("c_numeric", "numeric", "19.9", "-0.000000000000000000001", "1e30", "100"),
    ("c_money", "money", "12.34", "-0.05"),
    ("c_text", "text", "'plain'", "''", r"E'\"quoted\" \\ tab\t line\n \x01'", "'Ünï € 日本語 🙂'"),
    ("c_varchar", "varchar(20)", "'null'", "' spaces '"),
    ("c_char", "char(5)", "'ab'", "'abcde'"),
    ("c_bytea", "bytea", r"'\x00ff41'", "''", r"'\xdeadbeef'"),
    ("c_date", "date", "'2024-03-01'", "'1969-12-31'", "'0001-01-01'", "'9999-12-31'", "'infinity'", "'-infinity'"),
    ("c_time", "time", "'10:15:30.5'", "'00:00:00'", "'23:59:59.999999'", "'24:00:00'"),
    ("c_time_3", "time(3)", "'10:15:30.123'", "'00:00:01'"),
    ("c_timetz", "timetz", "'10:15:30+02'", "'23:59:59.25+00'"),
    (
        "c_timestamp",
        "timestamp",
        *("'2024-03-01 10:15:30.048491'", "'1969-12-31 23:59:59.999999'", "'2024-03-10 02:30'", "'1500-01-01'"),
        *("'infinity'", "'-infinity'"),
    ),
    ("c_timestamp_3", "timestamp(3)", "'2024-03-01 10:15:30.048'", "'1900-01-01'", "'infinity'", "'-infinity'"),
    (
        "c_timestamptz",
        "timestamptz",
        *("'2024-03-01 10:15:30.048491+05:30'", "'1969-12-31 23:59:59.5+00'", "'infinity'", "'-infinity'"),
    ),
    ("c_interval", "interval", "'90 seconds'", "'-2 days 3 hours 0.5 seconds'", "'1 year 2 months'", "'0'"),
    ("c_uuid", "uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"),
    ("c_json", "json", """'{"a": [1, 2.50]}'""", """'"text"'""", "'null'"),
    ("c_jsonb", "jsonb", """'{"b": {"c": "é"}}'""", "'[]'"),
    ("c_xml", "xml", "'<a>b</a>'"),
    ("c_enum", "mood", "'happy'", "'sad'"),
    ("c_inet", "inet", "'192.0.2.1/24'", "'2001:db8::1'"),
    ("c_bit", "bit(1)", "B'1'", "B'0'"),
    ("c_bits", "bit(10)", "B'1000000001'", "B'0000000000'"),
    ("c_point", "point", "'(1.5,-2)'"),
    ("c_range", "int4range", "'[1,5)'", "'empty'"),
    ("c_integers", "integer[]", "'{1,NULL,-3}'", "'{}'"),
    ("c_texts", "text[]", """'{a,"b,c",NULL,""}'""", "'{}'"),
    ("c_decimals", "numeric(6,2)[]", "'{1.50,-2.25}'"),
    ("c_dates", "date[]", "'{2024-03-01,1969-12-31}'"),
    ("c_timestamps", "timestamp[]", """'{"2024-03-01 10:15:30.048491"}'"""),
    ("c_uuids", "uuid[]", "'{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}'"),
    ("c_default", "integer DEFAULT 7", "1"),
]
ROWS = 7
# Too big to stay in the row, so that PostgreSQL's log leaves them out of updates that do not change them.
LARGE_COLUMNS = ["c_text", "c_bytea", "c_jsonb", "c_integers", "c_texts", "c_uuids"]
LARGE_ID = 500


def create(database):
    database.execute("CREATE TYPE mood AS ENUM ('happy', 'sad')")
    columns = ", ".join(f"{name} {kind}" for name, kind, *_ in COLUMNS)
    database.execute(f"CREATE TABLE things (id integer PRIMARY KEY, {columns})")


def insert_rows(database, first_id):
    for n in range(ROWS):
        values = ", ".join(values[n] if n < len(values) else "NULL" for _, _, *values in COLUMNS)
        database.execute(f"INSERT INTO things VALUES ({first_id + n}, {values})")


def insert_large_row(database):
    noise = random.Random(1).randbytes(6000)
    database.execute(
        f"""INSERT INTO things (id, {", ".join(LARGE_COLUMNS)})
            SELECT {LARGE_ID}, %(text)s, %(bytes)s, to_jsonb(%(text)s::text),
                   array_agg(hashint4(n)), array_agg(md5(n::text)), array_agg(md5(n::text)::uuid)
            FROM generate_series(1, 1000) n""",
        {"text": noise.hex(), "bytes": noise},
    )


def change(database):
    insert_rows(database, 101)
    insert_large_row(database)
    database.execute("UPDATE things SET c_decimal = -c_decimal, c_default = NULL WHERE id IN (1, 101)")
    database.execute(f"UPDATE things SET c_integer = 42 WHERE id = {LARGE_ID}")
    insert_rows(database, 201)
    database.execute("DELETE FROM things WHERE id BETWEEN 202 AND 299")
    database.execute("UPDATE things SET id = 301 WHERE id = 201")
    database.execute("ALTER TABLE things ADD COLUMN c_added numeric(8,3)")
    database.execute("UPDATE things SET c_added = -1.005 WHERE id = 2")
