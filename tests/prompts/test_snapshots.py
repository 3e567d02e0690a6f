import asyncio
import functools
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import evalkit as ek


@pytest.fixture(autouse=True)
def _add_prompts(ws):
    for number in (1, 2, 3):
        ws.prompts.add("ask", f"text {number}", model=f"model-{number}")
    ws.prompts.add("other", "other 1")
    ws.prompts.add("draft", "draft 1", publish=False)


def app(value):
    prompt = ek.prompts.get("ask")
    return f"{prompt.render()[0]['content']}, {prompt.model}"


def get_outputs(run):
    return set(run.results["output"])


def test_run_snapshots_every_published_prompt(ws, numbers):
    config = ws.run(lambda value: value, numbers(1)).metadata["promptConfig"]
    assert {slug: snapshot["version"] for slug, snapshot in config.items()} == {"ask": 1, "other": 1}


def test_publish_during_run_does_not_change_snapshot(ws, numbers):
    def publish_and_render(value):
        ws.prompts.publish("ask", 2)
        return f"{app(value)}, {ws.prompts.get('ask').version}"

    assert get_outputs(ws.run(publish_and_render, numbers(4), concurrency=1)) == {"text 1, model-1, 1"}
    assert ek.prompts.get("ask").version == 2


def test_recover_uses_original_snapshot(ws, numbers):
    def render_if_published(value):
        assert ws.prompts.list()["published"][0] == 2
        return app(value)

    run = ws.run(render_if_published, numbers(2))
    ws.prompts.publish("ask", 2)
    assert get_outputs(ws.recover(run, app=render_if_published, retry_errors=True)) == {"text 1, model-1"}


@pytest.mark.parametrize(
    ("override", "output"),
    [({"version": 2}, "text 2, model-2"), ({"model": "m"}, "text 1, m"), ({"version": 3, "model": "m"}, "text 3, m")],
)
def test_override_applies_only_to_its_run(ws, numbers, override, output):
    run = ws.run(app, numbers(2), prompt_overrides={"ask": override})
    assert (get_outputs(run), run.metadata["promptOverrides"]) == ({output}, {"ask": override})
    assert get_outputs(ws.run(app, "numbers")) == {app(0)} == {"text 1, model-1"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"aks": {"version": 1}}, 'Did you mean "ask"'),
        ({"ask": {"version": 9}}, "no version 9"),
        ({"ask": {"verison": 2}}, 'Did you mean "version"'),
        ({"ask": {"model": ""}}, "model"),
        ({"draft": {"model": "m"}}, "no default version"),
        ({"1": {"version": 2}}, "by its slug"),
    ],
)
def test_run_rejects_invalid_override_before_start(ws, numbers, overrides, message):
    with pytest.raises(ek.EvalkitError, match=message):
        ws.run(app, numbers(1), prompt_overrides=overrides)
    assert ws.runs.is_empty()


def test_get_requires_override_for_unpublished_prompt(ws, numbers):
    def fetch_draft(value):
        return ek.prompts.get("draft").version

    assert ws.run(fetch_draft, numbers(1)).results["errorKind"].to_list() == ["prompt"]
    assert get_outputs(ws.run(fetch_draft, "numbers", prompt_overrides={"draft": {"version": 1}})) == {"1"}


def test_concurrent_runs_in_threads_use_separate_snapshots(ws, numbers):
    dataset, barrier = numbers(3), threading.Barrier(2, timeout=60)

    def synchronized_app(value):
        barrier.wait()
        return app(value)

    def run_version(version):
        return ws.run(synchronized_app, dataset, concurrency=1, prompt_overrides={"ask": {"version": version}})

    with ThreadPoolExecutor() as pool:
        assert [get_outputs(run) for run in pool.map(run_version, (2, 3))] == [{"text 2, model-2"}, {"text 3, model-3"}]


def test_concurrent_runs_on_one_event_loop_use_separate_snapshots(ws, numbers):
    async def main(dataset):
        barrier = asyncio.Barrier(2)

        async def synchronized_app(value):
            await barrier.wait()
            return await asyncio.create_task(asyncio.to_thread(app, value))

        options = [{"concurrency": 1, "timeout": 60, "prompt_overrides": {"ask": {"version": n}}} for n in (2, 3)]
        runs = await asyncio.gather(*(ws.arun(synchronized_app, dataset, **run_options) for run_options in options))
        return [*map(get_outputs, runs), app(0)]

    assert asyncio.run(main(numbers(3))) == [{"text 2, model-2"}, {"text 3, model-3"}, "text 1, model-1"]


def test_get_in_app_thread_returns_snapshot_or_raises(ws, numbers):
    overrides = {"ask": {"version": 2}}
    with ThreadPoolExecutor(1) as pool:
        scoped_run = ws.run(lambda n: pool.submit(ek.carry(app), n).result(), numbers(2), prompt_overrides=overrides)
        unscoped_run = ws.run(lambda n: pool.submit(app, n).result(), "numbers", prompt_overrides=overrides)
        default_run = ws.run(lambda n: ws.prompts.publish("ask", 3) and pool.submit(app, n).result(), "numbers")
    assert (get_outputs(scoped_run), get_outputs(default_run)) == ({"text 2, model-2"}, {"text 1, model-1"})
    assert all("ek.carry" in error for error in unscoped_run.results["error"])


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_get_in_app_subprocess_returns_snapshot_or_raises(ws, numbers, method):
    code = "__import__('evalkit').prompts.get('ask').version"
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:

        def fetch_in_subprocess(value):
            return pool.submit(eval, code).result()

        unscoped_run = ws.run(fetch_in_subprocess, numbers(1), prompt_overrides={"ask": {"version": 2}})
        default_run = ws.run(lambda value: ws.prompts.publish("ask", 3) and fetch_in_subprocess(value), "numbers")
    assert "has no run context" in unscoped_run.results["error"].item()
    assert get_outputs(default_run) == {"1"}


def test_render_rejects_prompt_fetched_before_run_with_override(ws, numbers):
    prefetched_prompt = ek.prompts.get("ask")
    assert ws.run(lambda n: prefetched_prompt.render(), numbers(1)).status == "completed"
    run = ws.run(lambda n: prefetched_prompt.render(), "numbers", prompt_overrides={"ask": {"version": 2}})
    assert "fetched before the run" in run.results["error"][0]


def test_render_rejects_stale_prompt_cached_in_earlier_run(ws, numbers):
    get_cached_prompt = functools.cache(ek.prompts.get)
    assert ws.run(lambda n: get_cached_prompt("ask").render(), numbers(1)).status == "completed"
    ws.prompts.publish("ask", 2)
    assert (
        "fetched before the run" in ws.run(lambda n: get_cached_prompt("ask").render(), "numbers").results["error"][0]
    )


def test_process_executor_receives_prompts_and_returns_spans(ws, models, numbers):
    ws.prompts.add("echo", "{{ input }}", model="gpt-4.1-mini")
    ws.prompts.add("echo", "Say {{ input }}", model="gpt-4.1-mini")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        run = ws.run(ek.PromptApp("echo"), numbers(2), prompt_overrides={"echo": {"version": 2}}, executor=pool)
    assert run.results.select("output", "inputTokens").rows() == [("Say 0", 100), ("Say 1", 100)]


def test_mutating_settings_does_not_affect_next_call(ws, numbers):
    ws.prompts.add("stops", "x", settings={"stop": ["a"]})

    def mutate_settings(value):
        (stop := ek.prompts.get("stops").settings["stop"]).append("b")
        return len(stop)

    assert get_outputs(ws.run(mutate_settings, numbers(3), concurrency=1)) == {"2"}


def test_request_key_compares_unresolved_overrides(ws, numbers):
    numbers(1)
    first = ws.run(app, "numbers", request_key="k", prompt_overrides={"ask": {"model": "m"}})
    ws.prompts.publish("ask", 2)
    assert ws.run(app, "numbers", request_key="k", prompt_overrides={"ask": {"model": "m"}}).id == first.id
    with pytest.raises(ek.ConflictError, match="promptOverrides.ask.model"):
        ws.run(app, "numbers", request_key="k", prompt_overrides={"ask": {"model": "n"}})


def test_rerun_uses_published_prompts_unless_use_recorded_versions(ws, numbers):
    parent = ws.run(app, numbers(1), prompt_overrides={"ask": {"model": "m"}})
    ws.prompts.publish("ask", 2)
    ws.prompts.add("other", "other 2", publish=True)

    def rerun_recorded(**override):
        return ws.rerun(parent, app=app, use_recorded_versions=True, prompt_overrides={"ask": override})

    assert get_outputs(ws.rerun(parent, app=app)) == {"text 2, model-2"}
    assert rerun_recorded().metadata["promptConfig"] == parent.metadata["promptConfig"]
    assert (get_outputs(rerun_recorded(model="n")), get_outputs(rerun_recorded(version=3))) == (
        {"text 1, n"},
        {"text 3, m"},
    )


def test_rescore_keeps_snapshot_and_rejects_override(ws, numbers):
    source = ws.run(app, numbers(1), scorers=[ek.scorers.exact_match()], prompt_overrides={"ask": {"version": 2}})
    ws.prompts.publish("ask", 3)
    assert ws.rescore(source).metadata["promptConfig"] == source.metadata["promptConfig"]
    with pytest.raises(ek.EvalkitError, match="prompt_overrides"):
        ws.rescore(source, prompt_overrides={"ask": {"version": 1}})
