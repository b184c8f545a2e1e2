"""Machines on a switch: network namespaces that reach each other and nothing else."""

import os
import subprocess

import pytest

# Fast DDS takes processes with one machine id for neighbours, and talks through /dev/shm.
OWN_MACHINE = """
mount -t tmpfs tmpfs /dev/shm
if [ -e /etc/machine-id ]; then
  tr -d - < /proc/sys/kernel/random/uuid > /dev/shm/id
  mount --bind /dev/shm/id /etc/machine-id
fi
ip link set lo up
echo ready
exec cat
"""
_CONFINING = (
    "ROS_LOCALHOST_ONLY",
    "FASTDDS_DEFAULT_PROFILES_FILE",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
)


class Machine:
    def __init__(self, inside):
        command = [*inside, "--net", "--mount", "sh", "-ec", OWN_MACHINE]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._holder = subprocess.Popen(command, text=True, **pipes)
        if (said := self._holder.stdout.readline()) != "ready\n":
            self.close()
            raise OSError(said)
        self.pid = self._holder.pid
        user = ["--user", "--preserve-credentials"] if os.getuid() else []
        self.enter = ["nsenter", f"--target={self.pid}", *user, "--net", "--mount", "--wd=/"]
        unset = [word for name in _CONFINING for word in ("-u", name)]
        self.ros = [*self.enter, "env", *unset, "ROS_AUTOMATIC_DISCOVERY_RANGE=SUBNET"]

    def run(self, script):
        done = subprocess.run([*self.enter, "sh", "-ec", script], capture_output=True, text=True)
        if done.returncode:
            raise OSError(done.stderr)
        return done.stdout

    def received_bytes(self):
        return int(self.run("grep eth0: /proc/net/dev").split(":")[1].split()[0])

    def close(self):
        self._holder.communicate("")


class Network:
    """`machines` have gigabit links. It skips the test where namespaces cannot be made."""

    def __init__(self, count):
        self.machines, self._all = [], []
        try:
            self._switch = self._add(["unshare", *(["--map-root-user"] if os.getuid() else [])])
            self._switch.run("ip link add name switch type bridge; ip link set switch up")
            for index in range(count):
                self.machines.append(self._plug_in(index))
        except OSError as error:
            self.close()
            pytest.skip(f"network namespaces cannot be made here: {error}".strip())

    def _add(self, inside):
        self._all.append(Machine(inside))
        return self._all[-1]

    def _plug_in(self, index):
        machine, port = self._add([*self._switch.enter, "unshare"]), f"port{index}"
        self._switch.run(
            f"ip link add name {port} type veth peer name eth0 netns {machine.pid}\n"
            f"ip link set {port} master switch up"
        )
        machine.run(
            f"ip address add 192.0.2.{index + 1}/24 dev eth0; ip link set eth0 up\n"
            "tc qdisc add dev eth0 root tbf rate 1gbit burst 256k limit 1500k"
        )
        return machine

    def set_cable(self, index, is_in):
        self._switch.run(f"ip link set port{index} {'up' if is_in else 'down'}")

    def close(self):
        for machine in reversed(self._all):
            machine.close()
