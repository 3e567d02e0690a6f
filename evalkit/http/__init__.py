"""The HTTP client, retry delays, rate limiting and secret redaction."""
