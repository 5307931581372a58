"""Building chat messages, and checking a list of them."""


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def call(*ids, name="look_up"):
    calls = [{"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id, text):
    return {"role": "tool", "tool_call_id": id, "content": text}


def small_talk(count, start=0):
    return [
        (user, assistant)[n % 2](f"Idle chatter number {n} on weather") for n in range(start, start + count)
    ]


def quarter(text):
    return len(text) // 4


def reasons(entries):
    return {entry.key: entry.reason for entry in entries}


def assert_valid(messages):
    """The chat API's rules: results come right after their call, all of them, and nowhere else."""
    awaited = []
    for at, message in enumerate(messages):
        assert message["role"] in ("user", "assistant", "tool") or (at, message["role"]) == (0, "system")
        assert message.keys() <= {"role", "content", "name", "tool_calls", "tool_call_id"}
        assert isinstance(message["content"], str) or message["tool_calls"]
        if message["role"] == "tool":
            awaited.remove(message["tool_call_id"])
        else:
            assert not awaited
            awaited = [each["id"] for each in message.get("tool_calls", ())]
    assert not awaited
