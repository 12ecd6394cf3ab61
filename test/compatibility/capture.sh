#!/bin/sh
# Captures what one release stores, for the tests here to open in every later one.
# The keys in it belong to a hub that never served anything else.
#
#   go build -tags crashpoints -o BIN/ ./cmd/...
#   sh test/compatibility/capture.sh BIN test/compatibility/testdata/formats/NAME
set -eu
PATH=$(cd "$1" && pwd):$PATH
mkdir "$2"
out=$(cd "$2" && pwd)
dir=$(mktemp -d)
daemons=
trap 'kill -9 $daemons 2>/dev/null || true; rm -rf "$dir"' EXIT
cd "$dir"
mkdir crash sandboxes sandboxes/box
export SLUICE_CONFIG="$dir/hub/client.toml" SLUICE_CRASH_DIR="$dir/crash"
await() { for _ in $(seq 300); do "$@" >/dev/null 2>&1 && return || sleep 0.1; done; "$@"; }

# About the longest that a setting can be: a sample lasts for eleven years.
ages=100000h
sluice-hub init --state-dir hub --host 127.0.0.1 --api-port 17443 --link-port 17444 >/dev/null
printf '[limits]\nwork_timeout = "%s"\nreceipts = "%s"\nmax_ticket_ttl = "%s"\nbundle_ttl = "%s"\n' \
	$ages $ages $ages $ages >>hub/hub.toml
printf 'audit_retention = "%s"\n' $ages >>hub/hub.toml
sluice-hub serve --state-dir hub 2>hub.log &
daemons=$!
await sluice provider ls
sluice token create --pool ci | sluice-agent enroll --state-dir agent --token-file - --name host >/dev/null
sluice token create --ttl $ages --pool ci >"$out/token"
sluice key create --allow read --sandbox 'b*' >"$out/reader.key"
sluice key create --allow read --sandbox '*@ci' >"$out/pool.key"
printf 'state_dir = "%s/agent"\n[[source]]\ntype = "dir"\npath = "%s/sandboxes"\n' "$dir" "$dir" >agent.toml
sluice-agent run --config agent.toml 2>agent.log &
daemons="$daemons $!"

# Work that has ended, with outputs in the store and in the spool.
echo small >small
seq 15000 >large
sluice cp -q --id sample --compress never small box:/small
sluice cp -q large box:/large
sluice cp --detach --keep $ages box:/small >"$out/small.work"
sluice ticket get --ttl $ages --reusable box:/large >"$out/large.link"

# A bundle in the spool.
sluice bundle create -q --compress never --name numbers large >"$out/bundle.id"

# The receipt of a live read. Asking for it makes the hub store it.
api() { curl -fsS --cacert hub/ca/root.pem -H "Authorization: Bearer $key" "$@"; }
key=$(sluice-hub admin-key --state-dir hub 2>/dev/null)
file=https://127.0.0.1:17443/v1/sandboxes/box/file
api -o /dev/null -w '%header{Sluice-Work}\n' "$file?path=/large&lines=2-3" >"$out/live.work"
sluice work show "$(cat "$out/live.work")" >/dev/null

# A limited admin, and a key that it has made and rotated. That key's read leaves an audit record.
sluice key create --allow admin --sandbox 'b*' --sandbox 'c*' --rate 1000 --quota 1GiB >"$out/lead.key"
as() { (SLUICE_KEY=$(cat "$out/$1") && export SLUICE_KEY && shift && sluice "$@"); }
as lead.key key create --name team --allow read --sandbox 'bo*' --sandbox 'c*' --path /small --path /out >"$out/former.key"
team=$(as former.key whoami --json | jq -r .id)
as lead.key key rotate --grace $ages "$team" >"$out/team.key"
as team.key cat --request-id sample box:/small >/dev/null
await sh -c "sluice audit --path /small --key $team | grep small"

# The host is cordoned in the backup, and again at the end.
sluice provider cordon host >/dev/null
sluice-hub backup --state-dir hub "$dir/backup.tar" >/dev/null 2>&1
sluice provider uncordon host >/dev/null
gzip -9 <backup.tar >"$out/backup.tar.gz"

# A tree that is about to be published, and two files that wait behind it. The second has a condition.
mkdir tree
cp small tree/
touch crash/agent.planned
sluice cp --detach tree box:/tree >"$out/planned.work"
await test -e crash/agent.planned.reached
sluice cp --detach --compress never large box:/waiting >"$out/waiting.work"
api -T small -H "If-Match: \"$(sha256sum small | cut -c-64)\"" -o /dev/null -w '%header{Sluice-Work}\n' \
	"$file?path=/small&detach=true&follow_links=true" >"$out/conditional.work"
sluice provider cordon host >/dev/null

# As a power cut would leave them, SQLite's log included.
kill -9 $daemons
wait
rm -f hub/hub.db-shm hub/hub.db.reserve hub/audit.log agent/status.json
tar -czf "$out/state.tar.gz" --owner 0 --group 0 hub agent
