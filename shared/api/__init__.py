"""What travels over the HTTP API, and its limits. The routes, the OpenAPI document and the client share these."""
