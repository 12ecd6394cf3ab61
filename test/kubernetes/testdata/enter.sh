# The first process of the tests' namespaces. It hides the machine's own state, gives the node an address, runs its
# arguments, and reaps the orphans of containers meanwhile.
set -e
# Volumes and images lie on a real disk, as they do on a node.
mkdir "$SLUICE_TEST_SCRATCH/var-lib"
mount --bind "$SLUICE_TEST_SCRATCH/var-lib" /var/lib
# The hostile trees make hard links from temporary files into volumes, which works only within one mount.
export TMPDIR=/var/lib/tmp
mkdir -m 1777 $TMPDIR
for dir in /run /var/log /opt /usr/libexec /dev/shm; do
	[ ! -d $dir ] || mount -t tmpfs -o mode=755 tmpfs $dir
done
umount --lazy /sys/fs/cgroup
mount -t cgroup2 none /sys/fs/cgroup

# At its start, a kubelet changes kernel settings that belong to the whole machine. So it cannot write to any of those
# here, and it is shown the values that it wants.
for group in kernel vm; do
	mount --bind -o ro /proc/sys/$group /proc/sys/$group
done
show_setting() {
	echo "$2" >"/run/${1#*/}"
	mount --bind "/run/${1#*/}" "/proc/sys/$1"
}
show_setting kernel/panic 10
show_setting kernel/panic_on_oops 1
show_setting vm/overcommit_memory 1

# A node cannot have a loopback address. This one exists only in the network namespace.
ip link set lo up
ip link add node type veth peer name node-peer
ip address add 10.99.0.1/24 dev node
ip link set node up
ip link set node-peer up

mount --make-rshared /
"$@"
exit
