"""Reading users' tables: CSV, TSV, workbooks and Parquet."""
