import pytest

from evalkit.scorers.thinking import strip_thinking

QUOTING_JSON = '{"reasoning": "It ends in </think>. <think> follows.", "choice": "fail"}'


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<think>4?</think>\n\n9", "9"),
        ("<Thinking>\n4?\n</Thinking>9", "9"),
        ("4?\n</think>\n9", "9"),
        ("<think>The answer is 4", ""),
        ("It is 9.\n<think>Or 4", "It is 9."),
        ("<think>a</think>It <think>b</think>is 9", "It is 9"),
        ("[THINK]4?[/THINK]9", "9"),
        ("<|channel|>analysis<|message|>4?<|end|><|start|>assistant<|channel|>final<|message|>9", "9"),
        (f"<think>a</think>{QUOTING_JSON}", QUOTING_JSON),
    ],
)
def test_strip_thinking_returns_answer(reply, answer):
    assert strip_thinking(reply) == answer


@pytest.mark.parametrize(
    "reply",
    [" 9\n", QUOTING_JSON, f"```json\n{QUOTING_JSON}\n```", "Close it with `</think>`.", "The <think> tag opens it."],
)
def test_strip_thinking_preserves_reply_without_thinking(reply):
    assert strip_thinking(reply) == reply
