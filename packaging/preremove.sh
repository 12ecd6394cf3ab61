#!/bin/sh
set -e
program=@PROGRAM@

# For a removal, dpkg passes "remove" and rpm passes 0. Any other argument means an upgrade.
# The state directory stays even on a purge, because its keys cannot be made again.
if [ "$1" = remove ] || [ "$1" = 0 ]; then
	if [ -d /run/systemd/system ]; then
		systemctl disable --now "$program.service"
	fi
fi
