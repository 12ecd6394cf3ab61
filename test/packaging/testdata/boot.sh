#!/bin/sh
# boot.sh TREE SCRATCH CGROUP boots a throwaway copy of TREE, with SCRATCH/shared as its
# /shared. It runs in new mount, network and pid namespaces, and ends with them.
set -eu
tree=$1 scratch=$2 cgroup=$3

mount -t tmpfs tmpfs /run
mkdir /run/upper /run/work /run/root
mount -t overlay overlay -o "lowerdir=$tree,upperdir=/run/upper,workdir=/run/work" /run/root

# systemd takes the cgroup that it starts in for the top of the hierarchy.
echo 0 >"$cgroup/cgroup.procs"
exec unshare --cgroup sh -ec '
	mount -t tmpfs tmpfs /sys/fs/cgroup
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	export SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1
	exec systemd-nspawn --boot --directory=/run/root --machine=host-1 --bind="$1/shared:/shared" \
		--register=no --keep-unit --private-network --link-journal=no --resolv-conf=off --console=pipe
' sh "$scratch"
