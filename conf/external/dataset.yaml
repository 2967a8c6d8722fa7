defaults:
  - /dataset_external_schema
