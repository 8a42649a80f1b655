-- The tables for Spark, from the folder or s3a:// prefix in the variable `store`.
-- Put a condition on `date` or `host` here to narrow every question.
create or replace temporary view kernel_stats as select * from parquet.`${store}/kernel_stats`;
create or replace temporary view processes as select * from parquet.`${store}/processes`;
