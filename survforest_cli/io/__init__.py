"""Tables in and out: CSV, Parquet and DataFrames. Nothing here knows about survival."""
