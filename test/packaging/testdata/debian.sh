#!/bin/sh
# debian.sh TREE makes the machine that the tests boot. It runs in a new mount namespace.
set -eu
tree=$1
export DEBIAN_FRONTEND=noninteractive

# dpkg syncs every file, so the work is done in memory.
mkdir -p "$tree.memory"
mount -t tmpfs -o mode=755 tmpfs "$tree.memory"
cd "$tree.memory"
debootstrap --variant=minbase bookworm .

# debootstrap cannot work out what cloud-init depends on, so apt adds the rest.
printf '#!/bin/sh\nexit 101\n' >usr/sbin/policy-rc.d
chmod +x usr/sbin/policy-rc.d
cp /etc/hosts etc/hosts
chroot . sh -ec '
	apt-get update
	apt-get install --yes --no-install-recommends systemd procps python3 python3-apt xz-utils cloud-init curl rpm \
		sudo jq gpg gpg-agent ansible-core
	apt-get clean
'
rm usr/sbin/policy-rc.d
: >etc/resolv.conf
echo host-1 >etc/hostname
echo 127.0.0.1 localhost host-1 >etc/hosts
touch etc/cloud/cloud-init.disabled # until a test runs it

rm -rf "$tree.new"
cp -a . "$tree.new"
mv "$tree.new" "$tree"
cd /
umount "$tree.memory"
rmdir "$tree.memory"
