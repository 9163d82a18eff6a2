# unshare --map-root-user --net --mount sh isolate.sh COMMAND...
# In a new network namespace: bring up loopback, and send every name look-up to the tests' own server there.
set -eu
PATH=$PATH:/usr/sbin ip link set lo up
names=$(mktemp)
echo "nameserver 127.0.0.1" >"$names"
mount --bind "$names" /etc/resolv.conf
rm "$names"
exec "$@"
