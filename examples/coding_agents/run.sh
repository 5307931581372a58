#!/bin/sh
# Two agents change a small project in one working tree. Needs `coagent` on PATH.
set -eu

agent=$(cd "$(dirname "$0")" && pwd)/agent.sh
project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT
cd "$project"
export COAGENT_URL="$project/.coagent/state.db"

echo '"""Arithmetic."""' >calc.py
echo 'from calc import *' >check.py

coagent task add "Write add()" --id add --payload '{"file": "calc.py", "code": "def add(a, b): return a + b"}'
coagent task add "Write mul()" --id mul --payload '{"file": "./calc.py", "code": "def mul(a, b): return a * b"}'
coagent task add "Use both" --id check --after add --after mul \
    --payload '{"file": "check.py", "code": "print(\"(2 + 4) * 7 =\", mul(add(2, 4), 7))"}'

echo
COAGENT_AGENT=ada "$agent" &
ada=$!
COAGENT_AGENT=bo "$agent" &
bo=$!
wait "$ada"
wait "$bo"

echo
coagent task list
echo
python3 check.py
