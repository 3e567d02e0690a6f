import functools
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openai
import pytest
from pydantic import BaseModel

import evalkit as ek


@dataclass
class Settings:
    temperature: float


class Bot:
    def __init__(self, temperature=0.0, stop=()):
        self._temperature, self.config = temperature, {"stop": stop}
        self.calls, self.cache = 0, {}

    def __call__(self, number):
        self.calls += 1
        return self.cache.setdefault(number, number)


class Model(BaseModel):
    top_k: int

    def ask(self, number):
        return number


class Client:
    __slots__ = ("_key", "name")

    def __init__(self, model, api_key):
        self.name, self._key = model, len(api_key) > 0


class Chat:
    def __init__(self, client=None, system="", api_key=""):
        self.client, self.api_key, self.session = client, api_key, str(uuid.uuid4())
        self.messages = [{"role": "system", "content": system}]
        self.usage = {"calls": 0}

    @functools.cached_property
    def greeting(self):
        return "hello"

    def use(self, client):
        self.client = client

    def __call__(self, number):
        usage = self.usage
        usage["calls"] += 1
        return self.greeting


class Child(Chat):
    def __init__(self, **options):
        super().__init__(**options)


def wrap_app(app):
    return functools.wraps(app)(lambda number: app(number))


def build_app(config, log):
    def app(number):
        log.append(number)
        return repr(config)

    return app


def call_with_config(log, number, config):
    log.append(number)
    return repr(config)


APP_FACTORIES = {
    "an object's number": lambda n: Bot(temperature=n),
    "an object's dict": lambda n: Bot(stop=[str(n)]),
    "a pydantic field": lambda n: Model(top_k=n).ask,
    "a factory's dict": lambda n: build_app({"options": {"k": n}}, []),
    "a factory's list": lambda n: build_app(["shot"] * n, []),
    "a factory's dataclass": lambda n: build_app(Settings(n), []),
    "a client's model": lambda n: Chat(Client(f"model-{n}", "key"), api_key=uuid.uuid4().hex),
    "a base class's argument": lambda n: Child(system=str(n)),
    "a wrapped object": lambda n: wrap_app(Bot(n)),
    "a library's client": lambda n: Chat([ThreadPoolExecutor(), openai.OpenAI(api_key="k", max_retries=n)]),
    "a default": lambda n: lambda number, n=n: n,
    "a path": lambda n: build_app(Path(str(n), "prompt.txt"), []),
    "a pattern": lambda n: build_app(re.compile(str(n)), []),
    "an array": lambda n: build_app(np.array([n]), []),
    "a function": lambda n: build_app([None, wrap_app, call_with_config][n], []),
    "a partial's dict": lambda n: functools.partial(call_with_config, [], config={"k": n}),
}


@pytest.mark.parametrize("create_app", APP_FACTORIES.values(), ids=APP_FACTORIES)
def test_app_version_covers_settings_and_ignores_state(ws, numbers, create_app):
    dataset, used_app = numbers(3), create_app(1)
    first = ws.run(used_app, dataset, request_key="k")
    assert {ws.run(app, dataset, request_key="k").id for app in (used_app, create_app(1))} == {first.id}
    with pytest.raises(ek.ConflictError, match="app"):
        ws.run(create_app(2), dataset, request_key="k")
