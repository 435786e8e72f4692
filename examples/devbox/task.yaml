# A machine to develop on. It stops when it is left alone, and is deleted after a week of that.
name: devbox
workdir: examples/devbox

resources:
  autostop: {idle_minutes: 30, down_after: 7d}

max_cost: 50

setup: |
  # The environment is on the node's disk, so it survives `stop` and `start`.
  if [ ! -d ~/venv ]; then
    python3 -m venv --without-pip ~/venv  # drop the flag to install packages
    echo 'source ~/venv/bin/activate' >>~/.bashrc
  fi
