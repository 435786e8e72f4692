"""The main process of a pod, a container or a batch job. The node lasts exactly as long as it does.

It starts before the agent has been sent, so it is a bash script. Transports only attach: what they start
may be killed when they let go, so they write the supervisor's command to a pipe, and the holder runs it.
"""

from anysky.agent.ending.notices import NOTICE, NOTICE_PIPE
from anysky.agent.folder import AGENT_LOG, ENDED, HOLDER_PIPE, NODE_MARK, SETTINGS

# The holder's exit codes.
RELEASED = 0
NO_FOLDER = 96
TOLD_TO_END = 143

# How long the server has to send the agent, before a node that may release itself does so.
ATTACH_SECONDS = 900
_FOREVER = 10**9
# A supervisor that was killed is started again after this long, so that autodown needs no server.
_RESTART_SECONDS = 1

_SCRIPT = f"""
folder=$1 patience=$2 mask=$(umask)
umask 077
mkdir -p "$folder" && cd "$folder" && rm -f {HOLDER_PIPE} {ENDED} {NOTICE} {NOTICE_PIPE} &&
  mkfifo {HOLDER_PIPE} || exit {NO_FOLDER}
exec 3<>{HOLDER_PIPE} 4>>{AGENT_LOG}
umask "$mask"
trap 'exit {TOLD_TO_END}' INT
# While the pipe is there, the agent wants time for its jobs to save their work.
trap 'if [ -p {NOTICE_PIPE} ]; then
  : >>{NOTICE}; echo 1<>{NOTICE_PIPE}
  while [ -p {NOTICE_PIPE} ] && kill -0 "$!" 2>/dev/null; do read -r -t 0.1 -u 3; done
fi
exit {TOLD_TO_END}' TERM
SECONDS=0 command=()
until [ -e {ENDED} ]; do
  if IFS= read -r -t {_RESTART_SECONDS} -u 3 line; then
    command=("$line") && IFS= read -r -u 3 line && command+=("$line")
  fi
  if [ -e {ENDED} ]; then
    break
  elif [ ! -e {SETTINGS} ] && [ "$SECONDS" -ge "$patience" ]; then
    echo 'no server came for this node' >&2
    break
  elif [ "${{#command[@]}}" = 2 ]; then
    {NODE_MARK}=$(pwd -P) "${{command[0]}}" -I -S "${{command[1]}}" supervise </dev/null >&4 2>&4 3<&- 4>&- &
    wait "$!"
  fi
done
exit {RELEASED}
"""


def holder_arguments(node_folder: str, *, gives_up: bool) -> list[str]:
    """For `bash`. `node_folder` is `nodes/NODE_ID` in the folder of a Site that `is_held`.

    With `gives_up`, which suits a cluster with autodown, it ends if no server has come by in time.
    """
    return ["-c", _SCRIPT, "anysky-holder", node_folder, str(ATTACH_SECONDS if gives_up else _FOREVER)]
