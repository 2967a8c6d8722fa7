defaults:
  - /api_external_schema
