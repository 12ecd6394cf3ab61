#!/bin/sh
# install-units.sh DESTDIR PREFIX installs the units, pointed at PREFIX/bin, and the
# files from which systemd-sysusers makes their users.
set -eu
lib=$1$2/lib

# A path is one quoted word of a unit, in which % and \ and " are special.
BIN=$(printf %s "$2/bin" | sed 's/[\\"]/\\&/g; s/%/%%/g')
export BIN

install -d "$lib/systemd/system" "$lib/sysusers.d"
for program in sluice-agent sluice-hub; do
	awk -v program="$program" '
		sub("^ExecStart=/usr/local/bin/" program, "") { $0 = "ExecStart=\"" ENVIRON["BIN"] "/" program "\"" $0 }
		sub("^ExecReload=/usr/local/bin/" program, "") { $0 = "ExecReload=\"" ENVIRON["BIN"] "/" program "\"" $0 }
		{ print }
	' "systemd/$program.service" >"$lib/systemd/system/$program.service"
	chmod 644 "$lib/systemd/system/$program.service"
	install -m 644 "systemd/$program.sysusers" "$lib/sysusers.d/$program.conf"
done
