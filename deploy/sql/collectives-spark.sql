-- The table of collectives for Spark. Read it after tables-spark.sql, in a store that has collectives.
create or replace temporary view collectives as select * from parquet.`${store}/collectives`;
