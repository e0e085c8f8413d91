"""CSV and Parquet: tables whose columns have to be understood before they are features. Needs Arrow."""
