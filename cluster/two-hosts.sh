#!/usr/bin/env bash
# Run a command, by default a shell, in a private network of two hosts on this Linux machine:
#
#   switch  10.77.0.1    where the command runs; the place for S3 and MLflow
#   host0   10.77.0.10   ip netns exec host0 COMMAND
#   host1   10.77.0.11   cut its cable with: ip link set host1 down
#
# The hosts share this machine's files. Nothing leads out of the network, and every process in it ends with the command.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [ $$ != 1 ]; then
  as_root=()
  [ "$(id -u)" = 0 ] || as_root=(--map-root-user)
  exec unshare "${as_root[@]}" --net --uts --mount --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi

# These mounts are private to the rig.
mount -t tmpfs rig /run
printf '%s\n' '127.0.0.1 localhost rig' '10.77.0.1 switch' '10.77.0.10 host0' '10.77.0.11 host1' >/run/hosts
echo 'nameserver 10.77.0.1' >/run/resolv.conf
for file in hosts resolv.conf; do [ ! -e /etc/$file ] || mount --bind /run/$file /etc/$file; done
hostname rig

ip link set lo up
ip link add switch type bridge
ip address add 10.77.0.1/24 dev switch
ip link set switch address 02:00:0a:4d:00:01 up # else it changes with the cables
for number in 0 1; do
  host=host$number
  ip netns add $host
  ip link add $host type veth peer name eth0 netns $host
  ip link set $host master switch up
  ip -n $host address add 10.77.0.1$number/24 dev eth0
  ip -n $host link set eth0 up
  ip -n $host link set lo up
done

# No exec: as process 1, this shell collects the orphans.
ISTD_RIG=1 "${@:-bash}"
exit
