"""Caps the size of tasks, and gives every cluster an autostop."""

import anysky as sky

MAX_NODES = 4


class Guardrails(sky.AdminPolicy):
    @classmethod
    def validate_and_mutate(cls, request: sky.UserRequest) -> sky.MutatedUserRequest:
        task = request.task
        if task.num_nodes > MAX_NODES:
            raise ValueError(f"Ask for at most {MAX_NODES} nodes.")
        if request.request_name == "launch" and request.request_options.idle_minutes_to_autostop is None:
            task.set_resources_override({"autostop": 30})
        return sky.MutatedUserRequest(task, request.skypilot_config)
