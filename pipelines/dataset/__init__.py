"""Face tracks as Parquet: the schema, sharding and training samples."""
