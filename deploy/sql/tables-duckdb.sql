-- The tables for DuckDB, from the folder or s3:// prefix in the variable `store`.
-- Put a condition on `date` or `host` here to narrow every question.
create or replace temporary view kernel_stats as
select * from read_parquet(getvariable('store') || '/kernel_stats/*/*/*.parquet', union_by_name = true);
create or replace temporary view processes as
select * from read_parquet(getvariable('store') || '/processes/*/*/*.parquet', union_by_name = true);
