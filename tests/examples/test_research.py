import re


def test_the_planner_keeps_to_its_budget_and_the_writer_sees_the_disagreement(run_example):
    story = run_example("research")

    assert story.returncode == 0, story.stderr
    summary, prompt = story.stdout.split("The writer's prompt")
    assert "forum: 0 of 2" in summary
    assert "news: 1 of 2" in summary
    assert "survey: 6 of 6" in summary
    assert "chose: survey" in summary
    assert re.search(r"Spent 1000 of 1000 tokens. No budget for: \['\w+'\]", summary)
    assert int(re.match(r", (\d+) of 600", prompt)[1]) <= 600
    assert "90 million" in prompt
    assert "120 million" in prompt
