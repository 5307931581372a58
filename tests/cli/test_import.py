import json
import uuid

import pytest

import coagent

PLAIN = 'id,title,after,timeout\n1,Café,,1.5\n2,"Check, again",1,\n3,Ship,"1,2",300\n'
TABBED = "id\ttitle\tafter\ttimeout\n1\tCafé\t\t1.5\n2\tCheck, again\t1\n3\tShip\t1 2\t0:05:00"
EXPECTED = [("1", "Café", [], 1.5), ("2", "Check, again", ["1"], None), ("3", "Ship", ["1", "2"], 300)]
OBJECTS = [
    {"id": 1, "title": "Café", "timeout": 1.5},
    {"id": 2, "title": "Check, again", "after": 1.0, "timeout": None},
    {"id": "3", "title": "Ship", "after": [1, "2"], "timeout": "5m"},
]
FORMS = {
    "plain": PLAIN,
    "byte order mark and CRLF": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": PLAIN.replace("\n", "\r"),
    "Unicode text": TABBED.encode("utf-16"),
    "fenced": f"```csv\n{PLAIN}```\n",
    "other numerals": PLAIN.replace("1.5", "1.5E+00").replace("300", "\uff1300").replace(",1,", ",1.0,"),
    "semicolons": 'sep=;\nID;Title;Depends on;Timeout\n1;Café;;1,5\n2;Check, again;1;\n3;Ship;"1;2";5 min\n',
    "heading and gaps": "Title,,,\nOur plan,,,\n,,,\n" + PLAIN.replace("\n2", "\n,,,\n\n2"),
    "padded": 'id ,title,after,timeout,\n1, Café ,N/A, 1.5\n2, "Check, again", 1,-\n3, Ship, 1|2, 300,\n',
    "pandas": ',id,title,after,timeout\n0,1,Café,,1.5\n1,2,"Check, again",[\'1\'],\n2,3,Ship,"[1, 2]",300.0',
    "JSON Lines": "\n\n".join(map(json.dumps, OBJECTS)),
    "JSON array": json.dumps(OBJECTS, indent=2),
}


@pytest.fixture
def ws(cli, monkeypatch):
    monkeypatch.setenv("COAGENT_URL", f"memory://{uuid.uuid4().hex}")
    with coagent.sync.connect() as ws:
        yield ws


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_tasks(cli, ws, form):
    cli("task import -", input=FORMS[form])
    assert [(task.id, task.title, task.after, task.timeout) for task in ws.board.list()] == EXPECTED


def test_an_older_encoding_is_asked_for(cli, ws):
    assert "--encoding" in cli.error("task import -", input=PLAIN.encode("cp1252"))
    cli("task import - --encoding cp1252", input=PLAIN.encode("cp1252"))
    assert ws.board.get("1").title == "Café"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("title,priority\nA,1\nB,high", "Line 3: in priority, 'high' is not a whole number"),
        ("title,timeout\nA,1\nB,1.500", "Line 3: in timeout, '1.500' may or may not be in thousands"),
        ("title,max_attempts\nA,1\nB,0", "Line 3: max_attempts must be at least 1"),
        ('id,title\na,"two\nlines"\nb,', "Line 4: it has no title"),
        ("title\nA\nB, and C", "Line 3: it has more cells"),
        ('title\nA\n"B\nC', "Line 3: a quote is not closed"),
        ("id,title\na,A\na,B", "Line 3: the id 'a' is used on line 2"),
        ("title,after\nA,\nB,nope", "Line 3: there is no task 'nope'"),
        ("id,title,after\nc,C,\na,A,b\nb,B,a", "Line 3: Each of these would wait"),
        ("id,title,afer\na,A,\nb,B,a", "Is it 'after'?"),
        ("title,status\nA,open\nB,sort of", "Line 3: in status"),
        ("title,Title\nA,B", "two columns give the title"),
        ("name\nA", "column called title"),
        ("", "column called title"),
        ('{"title": "A"}\n{"title": ', "Line 2: this is not JSON"),
        ('{"title": "A"}\n7', "Line 2: a task must be a JSON object"),
        ('{"title": "A"}\n{"title": ["B"]}', "Line 2: in title"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_imported(cli, ws, text, cause):
    assert cause in cli.error("task import -", input=text)
    assert ws.board.list() == []


def test_importing_twice_adds_nothing_even_without_ids(cli, ws):
    assert cli.json("task import -", input="title\nA\nB\nA")["added"] == 3
    again = cli.json("task import -", input="title\nC\nB\nA\nA")
    assert (again["added"], again["existing"], len(ws.board.list())) == (1, 3, 4)


def test_what_was_not_taken_in_is_reported(cli, ws):
    text = "id,title,description,status,owner\na,A,,,ann\nb,B,In detail,Done,bob"
    report = cli.json("task import -", input=text)
    assert report["ignored_columns"] == ["owner"]
    renamed = '{"id": "a", "title": "Renamed", "issue_type": "task"}'
    assert cli.json("task import -", input=renamed)["taken_ids"] == ["a"]
    assert (ws.board.get("b").payload, ws.board.get("b").status) == ("In detail", "done")


def test_a_dry_run_writes_nothing(cli, tmp_path):
    assert "Would add 3 tasks" in cli("task import - --dry-run", input=PLAIN)
    assert not (tmp_path / ".coagent").exists()


def issue(id, status="open", priority=2, **links):
    dependencies = [{"depends_on_id": to, "type": kind.replace("_", "-")} for kind, to in links.items()]
    fields = {"status": status, "priority": priority, "issue_type": "task", "dependencies": dependencies}
    return json.dumps({"id": id, "title": id} | fields)


def test_a_beads_export_keeps_its_order_of_work(cli, ws):
    issues = [
        issue("epic", blocks="urgent"),
        issue("closed", "closed"),
        issue("later", "deferred"),
        issue("usual", blocks="closed", related="epic"),
        issue("urgent", priority=0, parent_child="epic", blocks="gone"),
    ]
    report = cli.json("task import -", input="\n".join(issues))
    assert report["missing_links"] == [{"id": "urgent", "missing": "gone", "type": "blocks"}]
    assert ws.board.get("urgent").parent == "epic"
    claims = list(iter(ws.board.claim, None))
    assert [claim.task.id for claim in claims] == ["urgent", "usual"]


def test_a_real_beads_export(cli, ws, shared_data):
    report = cli.json("task import", shared_data / "graphs/beads.jsonl")
    assert (report["added"], len(report["missing_links"]), ws.board.counts()["done"]) == (704, 30, 403)
    assert cli.json("task import", shared_data / "graphs/beads.jsonl")["added"] == 0


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        ("id,title,after\n1,Other,\n9,Second,1", "Line 2: the id '1' belongs to another task, 'Design'"),
        ("title,status\nA,open\nB,Blocked", "Line 3: it is blocked"),
        ("title,status\nA,Failed", "'Failed' is not known"),
        ("title,after\nShip,Test it", "no task 'Test it'"),
        ("Task,Priority\nShip,1", "begins 'Task,Priority'"),
    ],
)
def test_a_sheet_that_would_start_work_too_soon_or_cannot_be_read_adds_nothing(cli, sheet, cause):
    cli("task add Design --id 1")
    assert cause in cli.error("task import -", input=sheet)
    assert cli.json("task list")["total"] == 1


def test_a_task_that_was_renamed_on_the_board_is_still_its_row(cli, ws):
    cli("task import -", input="id,title\n1,Design")
    ws.board.card("1").resolve("title", "Design the API")
    ws.flush()
    assert cli.json("task import -", input="id,title\n1,Design")["existing"] == 1


def test_a_beads_issue_that_is_blocked_by_hand_is_kept_from_workers(cli):
    cli("task import -", input='{"id": "b-1", "title": "A", "issue_type": "task", "status": "blocked"}')
    assert "need --skill for: blocked" in cli.error("task claim", code=3)
