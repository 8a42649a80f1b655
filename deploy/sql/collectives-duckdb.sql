-- The table of collectives for DuckDB. Read it after tables-duckdb.sql, in a store that has collectives.
create or replace temporary view collectives as
select * from read_parquet(getvariable('store') || '/collectives/*/*/*.parquet', union_by_name = true);
