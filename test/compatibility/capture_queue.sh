#!/bin/sh
# Captures an agent's queue of version 2, 3 or 4, which it has only while it holds a work that needs that version.
# It must run as root, to give a link to another user.
#
#   go build -tags crashpoints -o BIN/ ./cmd/...
#   sh test/compatibility/capture_queue.sh BIN 2 >test/compatibility/testdata/queue-2.db.gz
set -eu
PATH=$(cd "$1" && pwd):$PATH
dir=$(mktemp -d)
daemons=
trap 'kill -9 $daemons 2>/dev/null || true; rm -rf "$dir"' EXIT
cd "$dir"
mkdir -p crash sandboxes/box/real
export SLUICE_CONFIG="$dir/hub/client.toml" SLUICE_CRASH_DIR="$dir/crash"
await() { for _ in $(seq 300); do "$@" >/dev/null 2>&1 && return || sleep 0.1; done; "$@"; }

sluice-hub init --state-dir hub --host 127.0.0.1 --api-port 17445 --link-port 17446 >/dev/null
sluice-hub serve --state-dir hub >hub.log 2>&1 &
daemons=$!
await sluice provider ls
sluice token create | sluice-agent enroll --state-dir agent --token-file - --name host >/dev/null
printf 'state_dir = "%s/agent"\n[[source]]\ntype = "dir"\npath = "%s/sandboxes"\n' "$dir" "$dir" >agent.toml
sluice-agent run --config agent.toml >agent.log 2>&1 &
daemons="$daemons $!"

await sluice stat box:/
touch crash/agent.planned
if [ "$2" = 2 ]; then
	# A conditional write through a user's link, which is about to be published.
	ln -s real sandboxes/box/link
	chown -h 1000 sandboxes/box/link sandboxes/box/real
	echo new | sluice write --create --follow-links box:/link/file >write.log 2>&1 &
elif [ "$2" = 4 ]; then
	# A write by a key with path limits, through a user's link outside them, which is about to be published.
	ln -s real sandboxes/box/link
	chown -h 1000 sandboxes/box/link sandboxes/box/real
	key=$(sluice key create --allow write --path /real --path /out)
	echo new | SLUICE_KEY=$key sluice write --follow-links box:/link/file >write.log 2>&1 &
else
	# A sync whose one file has been rebuilt from a delta, and is about to be published.
	mkdir tree
	seq 100000 >sandboxes/box/real/file
	seq 100001 >tree/file
	sluice sync tree box:/real >sync.log 2>&1 &
fi
daemons="$daemons $!"
await test -e crash/agent.planned.reached

kill -9 $daemons
wait
gzip -9 <agent/queue.db
