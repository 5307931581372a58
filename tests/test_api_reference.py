import inspect

import coagent
from scripts import api_reference


def test_the_reference_is_what_the_code_says():
    assert api_reference.PAGE.read_text() == api_reference.page(), "run scripts/api_reference.py"


def test_the_reference_has_every_public_class_and_function():
    page = api_reference.page()
    things = {name: getattr(coagent, name) for name in coagent.__all__}
    names = [name for name, thing in things.items() if inspect.isclass(thing) or inspect.isfunction(thing)]

    assert [name for name in names if f"### {name}\n" not in page and f"| `{name}` |" not in page] == []
    assert "| None |" not in page
