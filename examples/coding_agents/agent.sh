#!/bin/sh
# One coding agent. These are the commands that a model with a shell would type. It ends when no task is ready.
set -eu

field() { python3 -c "import json, sys; print(json.load(sys.stdin)$1)"; }

while claim=$(coagent task claim --json 2>/dev/null) || { status=$? && false; }; do
    token=$(printf %s "$claim" | field '["token"]')
    title=$(printf %s "$claim" | field '["task"]["title"]')
    file=$(printf %s "$claim" | field '["task"]["payload"]["file"]')
    code=$(printf %s "$claim" | field '["task"]["payload"]["code"]')

    coagent task reserve --token "$token" --wait 2m "$file" >/dev/null
    echo "$COAGENT_AGENT holds $file for: $title"

    # Read, think, write. Without the reservation, two agents on one file would lose an edit.
    before=$(cat "$file")
    sleep 0.5
    printf '%s\n%s\n' "$before" "$code" >"$file"

    echo "$COAGENT_AGENT has edited $file"
    coagent task complete --token "$token" --result "edited $file" >/dev/null
done

# 3 means that no task is ready. Anything else is an error, which $claim describes.
[ "$status" -eq 3 ] || { printf '%s\n' "$claim" >&2 && exit "$status"; }
