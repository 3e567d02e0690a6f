import pytest

from evalkit.http import redaction
from evalkit.http.credentials import is_credential_name
from evalkit.http.redaction import redact, redact_error, redact_source

PRIVATE_KEY_BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCdummy0\nKcwggSjAgEAAoIBAQC7VJTUt9Us8cKjdummy1"
PRIVATE_KEY = f"-----BEGIN PRIVATE KEY-----\n{PRIVATE_KEY_BODY}\n-----END PRIVATE KEY-----"


@pytest.fixture(autouse=True)
def reset_known_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_known", redaction.KnownSecrets(frozenset()))
    monkeypatch.setattr(redaction, "_scanned_variables", set())


@pytest.mark.parametrize(
    "name",
    [
        "OPENAI_API_KEY",
        "AZURE_OPENAI_KEY",
        "apiKey",
        "x-api-key",
        "_api_key",
        "APIKey",
        "hf_token",
        "PGPASSWORD",
        "clientSecret",
        "Authorization",
        "AWS_SECRET_ACCESS_KEY",
        "DB_PASS",
        "API_KEY_2",
        "Ocp-Apim-Subscription-Key",
    ],
)
def test_credential_name_is_recognized(name):
    assert is_credential_name(name)


@pytest.mark.parametrize(
    "name",
    [
        "keyword",
        "monkey",
        "key",
        "sort_key",
        "author",
        "max_tokens",
        "eos_token",
        "tokenizer",
        "secretary",
        "PWD",
        "token_count",
    ],
)
def test_ordinary_name_is_not_a_credential_name(name):
    assert not is_credential_name(name)


@pytest.mark.parametrize(
    ("name", "value", "message", "expected"),
    [
        ("APP_API_KEY", "ab1", "Bad key ab1 in tab1e", "Bad key [redacted] in tab1e"),
        ("APP_PASSWORD", "482913", "PIN 482913 refused", "PIN [redacted] refused"),
        ("AZURE_OPENAI_KEY", "0f3c9d2e", "401 for 0f3c9d2e.", "401 for [redacted]."),
        ("ACME_KEY", "q8Zr2", "Bad q8Zr2", "Bad [redacted]"),
        ("DATABASE_URL", "postgres://app:p%40ss1@db/app", "p@ss1 refused by db", "[redacted] refused by db"),
        ("STORAGE", "AccountName=a;AccountKey=Zm9v1Y==;Port=1", "Bad Zm9v1Y==", "Bad [redacted]"),
        ("SIGNING_KEY", PRIVATE_KEY, f"Bad line {PRIVATE_KEY_BODY.split()[1]}", "Bad line [redacted]"),
        ("APP_TOKEN", "a1b2c3d4e5f6a7b8c9d0e1f2", "Bad a1b2c3d4e5f6...", "Bad [redacted]..."),
        ("USE_TOKEN", "1", "line 1", "line 1"),
    ],
)
def test_error_masks_environment_credential(monkeypatch, name, value, message, expected):
    monkeypatch.setenv(name, value)
    assert redact_error(message) == expected


@pytest.mark.parametrize(
    ("template", "credential"),
    [
        ("Cannot load @@ now", PRIVATE_KEY),
        ("Cannot load '@@'", PRIVATE_KEY.replace("\n", "\\n")),
        ("redis://:@@@cache:6379/0", "pw"),
        ("postgres://app:@@@db/app", "p@ss/w0rd"),
        ("{'Authorization': 'Bearer @@'}", "abc"),
        ("Authorization: Basic @@", "dTpw"),
        ("GET /v1?api_key=@@&q=1", "abc"),
        ("GET /v1?key=@@", "0f3c9d2e0f3c9d2e"),
        ('{"password": "@@", "user": "app"}', "two words"),
        ("Server=db;Pwd=@@;Uid=app", "abc"),
        ("x-api-key: @@", "abc123"),
        ("Incorrect key @@.", "sk-proj-dummy0123456789abcdef"),
    ],
)
def test_error_masks_unknown_credential_by_syntax(template, credential):
    assert redact_error(template.replace("@@", credential, 1)) == template.replace("@@", "[redacted]", 1)


@pytest.mark.parametrize(
    "message",
    [
        "KeyError: 'token'",
        "Invalid token: expected a number",
        "GET /search?keyword=international&max_tokens=100",
        "client = Client(api_key=self.api_key, token=os.environ['TOKEN'])",
        "sorted(rows, key=len)",
        "Basic authentication failed for http://localhost:8000/users/a@example.com",
        'Write the header as "Authorization": "Bearer ${APP_TOKEN}"',
    ],
)
def test_error_without_credential_is_unchanged(message):
    assert redact_error(message) == message


def test_short_key_is_not_masked_in_output():
    redaction.register_secret("ollama")
    assert (redact("Use ollama."), redact_error("Use ollama.")) == ("Use ollama.", "Use [redacted].")


@pytest.mark.parametrize(
    ("value", "is_masked"),
    [("gpt-4.1-mini-2025-04-14", False), ("data/cases-2024.csv", False), ("0f3c9d2e0f3c9d2e", True)],
)
def test_ambiguous_variable_is_masked_in_output_only_if_generated(monkeypatch, value, is_masked):
    monkeypatch.setenv("MODEL_KEY", value)
    redaction.register_environment_secrets()
    assert redact(value) == ("[redacted]" if is_masked else value)


def test_source_masks_credential_literal_only():
    assert redact_source('API_KEY = "abc"\nPROMPT = "abc"') == 'API_KEY = "[redacted]"\nPROMPT = "abc"'
