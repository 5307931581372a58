import subprocess
import sys

# Looking for one counts too, so that this can fail for those that are not installed here.
PROGRAM = """
import sys

class Witness:
    def find_spec(self, name, path, target=None):
        print(name.partition(".")[0])

sys.meta_path.insert(0, Witness())
import coagent, coagent.cli, coagent.context, coagent.integrations, coagent.sync, coagent.tools
"""
FRAMEWORKS = (
    "agents",
    "autogen",
    "crewai",
    "langchain",
    "langgraph",
    "openai",
    "pydantic_ai",
    "semantic_kernel",
)


def test_importing_coagent_imports_no_framework():
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)

    assert "coagent" in run.stdout.split()
    assert [name for name in run.stdout.split() if name.startswith(FRAMEWORKS)] == []
